"""From a matrix file to a run's plan."""
