"""The matrix file, and the cells that it stands for."""
