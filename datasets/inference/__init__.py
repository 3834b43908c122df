"""Inference of a table's header, data rows, column types and number format."""
