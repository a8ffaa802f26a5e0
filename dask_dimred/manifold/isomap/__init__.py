"""Isomap. `estimator.py` lists its stages, and the other files hold them."""
