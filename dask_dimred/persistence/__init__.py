"""Saving and loading fitted models.

Nothing is exported here, because workers load `tables.py` and need not load scikit-learn.
"""
