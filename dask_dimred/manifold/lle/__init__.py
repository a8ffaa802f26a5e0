"""Locally linear embedding. `estimator.py` lists its stages."""
