from farm.store.runs import nightly_date

__all__ = ["nightly_date"]
