"""A run: planning it, scheduling its jobs, and the one pipeline that every cell goes through."""
