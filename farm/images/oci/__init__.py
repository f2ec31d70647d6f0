"""Container images: other people's, and ours as an engine gets them."""
