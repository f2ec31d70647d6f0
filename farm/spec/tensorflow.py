"""The `[build.tensorflow]` table."""

from farm.spec.fields import Table


class TensorFlow(Table):
    """The settings of the `tensorflow` recipe."""
