"""Judge a model that is already fitted: a Python object, or a saved table of coefficients."""
