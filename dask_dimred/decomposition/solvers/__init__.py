"""Four ways to the leading singular vectors, and the choice between them."""
