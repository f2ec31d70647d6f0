"""What users write: the matrix file, the config and the lock."""

describe_fields = True
"""Whether models that are imported from now on read their fields' descriptions from the source."""
