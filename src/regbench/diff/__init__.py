"""Compare two models, or two printed tables of estimates, with each other."""
