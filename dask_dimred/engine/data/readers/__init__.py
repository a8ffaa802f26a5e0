"""One reader for each way in which a matrix is stored."""
