"""One parser for each program's printed estimates. Each returns a `CoefficientTable`."""
