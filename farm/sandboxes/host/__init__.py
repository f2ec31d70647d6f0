"""Jobs directly on a machine that has the toolchain."""
