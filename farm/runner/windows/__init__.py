"""The runner's parts for Windows."""
