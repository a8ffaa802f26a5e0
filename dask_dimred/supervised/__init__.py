"""Methods that learn from labels, or from pairs of rows."""
