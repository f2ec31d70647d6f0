"""`config.toml`: where builds run, and where results and cache entries go."""

from farm.spec.fields import Duration, Table, Text


class StoreConfig(Table):
    """Where wheels, logs and records go."""

    url: Text | None = None
    """`s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or a folder. By default a folder in `FARM_HOME`."""
    endpoint: Text | None = None
    """The address of a compatible server, such as MinIO."""
    region: Text | None = None
    """The S3 bucket's region."""
    profile: Text | None = None
    """The AWS profile whose credentials to use."""
    retention: Duration | None = None
    """`farm gc` removes runs older than this. By default they are kept."""
