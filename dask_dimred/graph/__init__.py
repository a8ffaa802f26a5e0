"""The kNN graph as a stored object, and what any graph method does with it."""
