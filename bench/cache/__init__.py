"""A disk cache of fits and runs, keyed by the data, settings and code that they depend on."""

from riskbench.cache.store import Cache, CacheError

__all__ = ["Cache", "CacheError"]
