"""What holds for any input to each parser of our own.

The tests take no fixtures, so that `scripts/fuzz` can run them.
"""
