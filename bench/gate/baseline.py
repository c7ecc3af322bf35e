"""Reading and writing the baseline: a CSV table with a row per setting and per gated value."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast, get_args

import pandas as pd

from riskbench.core.atomic_writes import create_staging_directory
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.csv_tables import write_csv
from riskbench.gate.risk_sets import DIGEST_KEYS
from riskbench.gate.rules import GATED_METRICS
from riskbench.gate.settings import DEFAULTS, SETTINGS, GateSettings, split_key, validate_settings
from riskbench.io import values
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import read_header, read_table
from riskbench.metrics.censoring import CensoringMethod

FORMAT_VERSION = 2
LABEL_COLUMNS = ["model", "task", "endpoint", "stratum", "metric"]
NUMERIC_COLUMNS = ["value", "n", "events"]
RESULT_COLUMNS = [*LABEL_COLUMNS, *NUMERIC_COLUMNS, "risk_set", "note"]
COLUMNS = ["kind", *RESULT_COLUMNS]
# A checksum starts with a letter, so that no spreadsheet takes it for a number.
CHECKSUM_PATTERN = f"[{''.join(DIGEST_KEYS)}][0-9a-f]{{10}}"
# Suffixes that would not be read back as CSV text.
NON_CSV_SUFFIXES = (
    ".parquet",
    ".gz",
    ".bz2",
    ".xz",
    ".zst",
    ".xls",
    ".xlsx",
    ".dta",
    ".sas7bdat",
    ".rds",
)
#: Rows of kind `setting` that describe the baseline. The value of `censoring` is in `note`.
METADATA_KEYS = ("format_version", "censoring")
RESTORE_HINT = "Restore the file from version control."


@dataclass(frozen=True, eq=False)
class Baseline:
    """The contents of a baseline file.

    Attributes:
        settings: The tolerances.
        rows: The gated values, with `RESULT_COLUMNS`. Undefined and hidden values are NaN.
        censoring: The `metrics.censoring` of the run that produced the values.
    """

    settings: GateSettings
    rows: pd.DataFrame
    censoring: CensoringMethod

    @property
    def digest_version(self) -> str:
        """The key of `DIGEST_KEYS` that the checksums were computed with."""
        return str(self.rows["risk_set"].iloc[0][0])


def is_missing_or_empty(path: Path) -> bool:
    """Return whether `path` does not exist or is an empty file."""
    return not path.exists() or (path.is_file() and not path.stat().st_size)


def read_baseline(path: Path) -> Baseline:
    """Read the baseline at `path`, which may have been saved by a spreadsheet.

    Raises:
        UserError: If the file is missing, damaged, not a baseline, or of a newer format version.
    """
    if is_missing_or_empty(path):
        raise UserError(f"There is no baseline at {path}. Add --update to make the first one.")
    if not path.is_file():
        raise UserError(f"--baseline {path} is not a file. Name one, such as baseline.csv.")
    # All format versions have these columns, so a newer baseline is still recognised.
    if not {"kind", "metric", "value"} <= set(
        map(normalize_column_name, read_header(path, COLUMNS))
    ):
        raise _make_format_error(path)
    table = read_table(path, COLUMNS, ParseOptions(), null_values=[""])
    # Tolerances and AUCs reveal the decimal mark, which disambiguates a count such as 1,200.
    has_commas = values.match_strings(values.normalize_strings(table["value"]), r"^0,\d").any()
    table = replace(table, parse_options=ParseOptions(decimal="comma" if has_commas else "point"))
    version = _read_version(path, table)
    rows = pd.DataFrame(
        {
            key: values.parse_numbers(table, key)
            if key in NUMERIC_COLUMNS
            else _read_text_column(table, key)
            for key in COLUMNS
        }
    )
    for key in ("kind", "metric", "risk_set"):
        rows[key] = rows[key].str.lower()
    _check_rows(table, rows)
    setting_rows = rows[(rows["kind"] == "setting") & ~rows["metric"].isin(METADATA_KEYS)]
    keys = (setting_rows["model"] + "." + setting_rows["metric"]).str.removeprefix(".")
    try:
        settings = validate_settings(dict(zip(keys, setting_rows["value"], strict=True)))
    except UserError as error:
        raise UserError(f"{table.name}: {error}") from error
    censoring = "km" if version == 1 else _read_censoring(table, rows)
    return Baseline(
        {**DEFAULTS, **settings}, rows.loc[rows["kind"] == "result", RESULT_COLUMNS], censoring
    )


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Write `baseline` to `path` atomically, with rows sorted for minimal diffs.

    Raises:
        UserError: If the suffix denotes another format than CSV, or the file cannot be written.
    """
    if path.suffix.lower() in NON_CSV_SUFFIXES:
        raise UserError(f"A baseline is a CSV file. Name it {path.with_suffix('.csv')}.")
    setting_rows = [("", "format_version", float(FORMAT_VERSION), "a baseline for riskbench check")]
    setting_rows.append(("", "censoring", float("nan"), baseline.censoring))
    for key in sorted(baseline.settings, key=split_key):
        model, name = split_key(key)
        setting_rows.append((model, name, baseline.settings[key], SETTINGS[name].description))
    settings = pd.DataFrame(setting_rows, columns=["model", "metric", "value", "note"])
    parts = [
        settings.assign(kind="setting"),
        baseline.rows.sort_values(LABEL_COLUMNS).assign(kind="result"),
    ]
    table = pd.concat(parts, ignore_index=True)[COLUMNS]
    for key in NUMERIC_COLUMNS:
        table[key] = pd.Series(
            [int(number) if number % 1 == 0 else number for number in table[key]], dtype=object
        )
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(target.parent) as staging:
            staged = staging / "baseline.csv"
            write_csv(table, staged)
            if target.exists():
                shutil.copymode(target, staged)
            staged.replace(target)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written ({error.strerror or error}), and is unchanged."
        ) from error


def _make_format_error(path: Path) -> UserError:
    return UserError(
        f"{path} is not a riskbench baseline: it has no row for the setting format_version. It is "
        "unchanged. Name another file, or add --update and a new name to make a baseline."
    )


def _read_text_column(table: Table, key: str) -> "pd.Series[str]":
    # NA and - are valid names here, so they must not be parsed as missing values.
    cells = table[key].cast("string").fill_null("").to_pandas()
    return cells.str.strip().str.removeprefix("'")


def _read_version(path: Path, table: Table) -> int:
    is_version = (_read_text_column(table, "metric").str.lower() == "format_version").to_numpy()
    if not is_version.any():
        raise _make_format_error(path)
    version = values.try_parse_numbers(table, "value")[0][is_version].max()
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version:g}, and this riskbench reads up to "
            f"{FORMAT_VERSION}. Upgrade riskbench."
        )
    unknown = version not in range(1, FORMAT_VERSION + 1)
    table.reject_rows("value", is_version & unknown, "no format version", RESTORE_HINT)
    return int(version)


def _read_censoring(table: Table, rows: pd.DataFrame) -> CensoringMethod:
    methods = rows.loc[rows["metric"] == "censoring", "note"].str.lower().tolist()
    if len(methods) != 1 or methods[0] not in get_args(CensoringMethod):
        raise UserError(
            f"{table.name} must have one censoring row with the note cox or km, but has "
            f"{methods}. {RESTORE_HINT}"
        )
    return cast(CensoringMethod, methods[0])


def _check_rows(table: Table, rows: pd.DataFrame) -> None:
    is_result, is_setting = rows["kind"] == "result", rows["kind"] == "setting"
    has_value, has_scope = rows["value"].notna(), (rows[LABEL_COLUMNS[1:4]] != "").any(axis=1)
    needs_value = (is_setting & (rows["metric"] != "censoring")) | (rows["note"] == "")
    checksum_version = rows["risk_set"].str[:1].where(is_result)
    checks = [
        ("kind", ~is_result & ~is_setting, "neither setting nor result"),
        *((key, is_result & (rows[key] == ""), f"no {key}") for key in LABEL_COLUMNS),
        (
            "metric",
            is_result & ~rows["metric"].isin(GATED_METRICS),
            "a metric that the gate does not know",
        ),
        ("metric", is_setting & has_scope, "a setting for one task, endpoint or stratum"),
        ("value", ~has_value & needs_value, "no value"),
        (
            "risk_set",
            is_result & ~rows["risk_set"].str.fullmatch(CHECKSUM_PATTERN),
            "a damaged checksum",
        ),
        ("risk_set", is_result & (checksum_version.nunique() > 1), "checksums of two versions"),
    ]
    for key, is_invalid, problem in checks:
        table.reject_rows(key, is_invalid.to_numpy(), problem, RESTORE_HINT)
    table.reject_rows(
        "endpoint",
        rows.duplicated(["kind", *LABEL_COLUMNS]).to_numpy(),
        "the same labels as an earlier row",
        f"A spreadsheet may have merged two names, such as 250.1 and 250.10. {RESTORE_HINT}",
    )
    if not (is_result & has_value).any():
        raise UserError(f"{table.name} has no values to compare. {RESTORE_HINT}")
