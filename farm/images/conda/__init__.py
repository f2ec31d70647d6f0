"""Images that are assembled from conda-forge packages."""
