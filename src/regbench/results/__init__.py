"""The schema of saved results and checks, and their storage."""
