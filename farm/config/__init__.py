"""What users write: the matrix file, the config, image definitions and the lock."""
