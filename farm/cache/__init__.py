"""The cache that Bazel and ccache share: its server, and the settings that point them at it."""
