"""Read a TOML file, and report its mistakes with their keys and lines."""
