"""Reports of runs, checks and bisections. They read only the saved results."""
