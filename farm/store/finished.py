from farm.store.runs import damage, require_finished

__all__ = ["damage", "require_finished"]
