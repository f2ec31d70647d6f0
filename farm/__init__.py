"""A reproducible build farm for Python wheels."""

__version__ = "0.3.0"
