"""Pure functions from a problem to a plan or an explanation."""
