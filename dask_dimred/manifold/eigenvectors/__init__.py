"""The bottom eigenvectors of a quadratic form on the graph. `solver.py` chooses the solver."""
