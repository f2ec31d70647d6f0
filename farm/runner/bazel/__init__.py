"""What a job needs in an image that has Bazel."""
