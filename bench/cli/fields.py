"""The `riskbench fields` command: lists the UK Biobank fields to export."""

import argparse
from collections.abc import Sequence
from contextlib import suppress

EPILOG = """\
formats:
  rap      a column name on each line, for the Table Exporter's field_names_file_txt
  dx       the same after `participant.`, for `dx extract_dataset --fields-file`
  ukbconv  a field id on each line, for `ukbconv ... -iFILE`
  titles   each id with its title

example:
  riskbench fields --format dx > fields.txt
"""


def main(arguments: Sequence[str]) -> int:
    """Print the fields in the format that `arguments` select, and return 0."""
    options = _build_parser().parse_args(arguments)
    # Deferred, so that `--help` does not import pandas.
    from riskbench.cohorts.ukb.fields import list_export_fields

    fields = list_export_fields(options.first_occurrences)
    columns = ["eid", *(name for field in fields for name in field.list_rap_columns())]
    lines = {
        "rap": columns,
        "dx": [f"participant.{name}" for name in columns],
        "ukbconv": [str(field.id) for field in fields if not field.visit],
        "titles": [f"{field.id:>6}  {field.title}" for field in fields if not field.visit],
    }
    with suppress(BrokenPipeError):  # for example, when piped to `head`
        print("\n".join(lines[options.format]))
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="riskbench fields",
        description="List the UK Biobank fields that cohort=ukb reads, for an export tool.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--format", choices=("rap", "dx", "ukbconv", "titles"), default="rap")
    parser.add_argument(
        "--first-occurrences", action="store_true", help="add the dates of first occurrences"
    )
    return parser
