"""The runner's parts for Linux."""
