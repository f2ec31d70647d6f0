"""Pure functions from what a user wrote to cells, keys and compatibility findings."""
