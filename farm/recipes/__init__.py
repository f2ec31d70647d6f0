"""Pure functions from a cell to the steps that build and test it."""
