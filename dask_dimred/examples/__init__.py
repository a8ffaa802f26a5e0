"""Small data sets for the manual, each written by the `write(path, seed)` of its own file."""
