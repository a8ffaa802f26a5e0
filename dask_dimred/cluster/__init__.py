"""Dask itself: its workers and their memory, tasks, and progress. It knows nothing of matrices."""
