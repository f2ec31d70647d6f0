"""What every job runs."""
