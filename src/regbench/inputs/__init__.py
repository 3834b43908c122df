"""The inputs of a run: the request and the regression problem."""
