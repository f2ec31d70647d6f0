"""Bring a run's wheels to their users."""
