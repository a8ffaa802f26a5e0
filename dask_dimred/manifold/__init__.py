"""Kernel PCA, MDS, Isomap and LLE. Workers import this package, so it loads no estimator."""
