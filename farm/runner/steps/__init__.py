"""One module for each command that a step of a job can name."""
