"""What a matrix is: its readers, its coordinates and its preprocessing."""
