"""Matrices larger than memory: what they are, how to compute on them, and how to fit to them."""
