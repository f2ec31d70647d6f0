"""Machines at the far end of an SSH connection, for every pool that has such."""
