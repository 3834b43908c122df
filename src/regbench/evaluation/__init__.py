"""Error metrics, verdicts, diagnosis and summary statistics."""
