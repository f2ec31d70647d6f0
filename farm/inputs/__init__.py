"""What a job reads besides its image. Each kind is locked, fetched and staged by the controller."""
