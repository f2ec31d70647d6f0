"""What changed from one release of a wheel to the next. `farm diff` and `gates.like` share this."""
