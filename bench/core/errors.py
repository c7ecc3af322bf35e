"""Exceptions that the command line reports as a message, without a traceback."""

from collections.abc import Iterable


class UserError(ValueError):
    """Invalid input or settings. The message names the cause and the remedy."""


class ModelError(RuntimeError):
    """A model raised an exception or returned invalid risks."""


def format_names(names: Iterable[str], max_count: int = 10) -> str:
    """Join the first `max_count` of `names` with commas, and append "and N more" if needed."""
    all_names = list(names)
    suffix = f" and {len(all_names) - max_count:,} more" if len(all_names) > max_count else ""
    return ", ".join(all_names[:max_count]) + suffix
