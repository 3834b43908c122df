"""Exact solutions. This package shares no numerical code with any backend."""
