"""The domain's types: interpreters, images, jobs, plans and records. Nothing here does I/O."""
