"""Read a fitted model of any library. Runs on Python 3.9 with only NumPy."""
