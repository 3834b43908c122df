"""The worker process. It must run on Python 3.9 with only NumPy installed."""
