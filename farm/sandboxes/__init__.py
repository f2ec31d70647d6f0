"""A sandbox runs jobs on one machine."""
