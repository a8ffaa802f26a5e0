"""Fitting: the estimator base, its stages and their checkpoints."""
