"""The `bazel` recipe, and what the farm reads of Bazel's files and output."""
