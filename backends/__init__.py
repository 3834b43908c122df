"""One adapter a library, and the solvers that regbench brings itself."""
