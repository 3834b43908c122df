"""regbench's own solvers. They must run on Python 3.9 with only NumPy installed."""
