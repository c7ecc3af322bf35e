"""The `riskbench cache` command: shows the size of the cache, or deletes its entries."""

import argparse
from collections.abc import Sequence

from riskbench.core.errors import UserError


def main(arguments: Sequence[str]) -> int:
    """Run the command with `arguments`, and return 0. Raise `UserError` if there is no cache."""
    parser = argparse.ArgumentParser(
        prog="riskbench cache", description="Show or clear the cached results of earlier runs."
    )
    parser.add_argument("directory", nargs="?", default="outputs/cache", help="the runs' cache.dir")
    parser.add_argument(
        "--clear", action="store_true", help="delete all entries, but no other files"
    )
    parser.add_argument(
        "--unused-for", type=float, metavar="DAYS", help="delete the entries unused for DAYS days"
    )
    options = parser.parse_args(arguments)

    from riskbench.cache import Cache
    from riskbench.cli.terminal import create_console, show_cache
    from riskbench.core.validation import validate_number

    cache = Cache(options.directory.removeprefix("cache.dir="))
    if not cache.is_initialized():
        raise UserError(f"There is no cache in {cache.directory}. Pass the runs' cache.dir.")
    if options.unused_for is not None:
        validate_number("--unused-for", options.unused_for)
    if options.clear or options.unused_for is not None:
        cache.clear_entries(options.unused_for or 0)
    show_cache(create_console(), cache)
    return 0
