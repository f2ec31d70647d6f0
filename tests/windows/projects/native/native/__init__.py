from native._native import answer, origin

__all__ = ["answer", "origin"]
