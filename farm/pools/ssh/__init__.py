"""Machines that are reached over SSH. The cloud pools use these parts too."""
