"""Real servers and programs that tests run against."""
