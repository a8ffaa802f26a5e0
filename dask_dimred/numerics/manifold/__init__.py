"""Numerics of the nonlinear methods: kernels, scaling, shortest paths and local weights."""
