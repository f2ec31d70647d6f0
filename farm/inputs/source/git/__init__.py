"""Sources that come from git."""
