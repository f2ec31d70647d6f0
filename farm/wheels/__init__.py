"""What the controller checks and reads in a finished wheel."""
