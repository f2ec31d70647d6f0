"""One cell, from its first attempt to its stored wheels."""
