"""What the runner does with built wheels on every system."""
