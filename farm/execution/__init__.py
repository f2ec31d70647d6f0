"""Carry out a run's plan, from its first record to its last."""
