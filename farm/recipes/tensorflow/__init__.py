"""The `tensorflow` recipe, with its settings' checks and compatibility tables."""
