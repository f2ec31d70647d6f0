"""Pools of virtual machines that the farm starts and deletes."""
