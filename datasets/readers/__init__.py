"""File formats and data frames, read into tables."""
