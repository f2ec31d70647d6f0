"""What users write: the matrix file, the config and the lock."""
