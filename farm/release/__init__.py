"""From a finished run to a release: rebuild and compare, check provenance, publish."""
