"""Build a run's cells a second time, and compare the bytes."""
