"""The nonlinear methods. Workers import this package, so it loads no estimator."""
