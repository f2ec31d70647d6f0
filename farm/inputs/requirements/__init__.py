"""Build and test requirements: declared by the project, locked by hash, downloaded once."""
