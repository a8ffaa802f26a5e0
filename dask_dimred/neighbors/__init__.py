"""Nearest neighbours out of core: the index, its searches, and the estimators on top.

Nothing is exported here, because workers load this package and need not load scikit-learn.
"""
