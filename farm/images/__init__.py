"""Images: find them, lock them, assemble them and hand them to an engine."""
