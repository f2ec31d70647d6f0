"""The domain's types: targets, interpreters, images, jobs, plans and records. Nothing here does I/O."""

describe_fields = True
"""Whether models that are imported from now on read their fields' descriptions from the source."""
