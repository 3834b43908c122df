"""Built-in data, generators, and the reader for users' tables."""
