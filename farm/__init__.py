"""A reproducible build farm for Python wheels."""
