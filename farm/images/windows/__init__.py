"""Windows images, which are lists of installers."""
