"""Worker processes, shared arrays and timing, on the parent's side."""
