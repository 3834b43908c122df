"""Construction of the design matrix from a table."""
