"""Reader of a table of risks that an external model predicted."""

from pathlib import Path

import pandas as pd

from riskbench.core.arrays import Floats
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.io import values
from riskbench.io.table import DecimalMark, ParseOptions, Table
from riskbench.io.table_files import hash_file, read_table

COLUMNS = ("id", "endpoint", "horizon", "risk", "model", "landmark")
# Years are compared to this many decimals, so that 0.0833 is a month.
YEAR_DECIMALS = 4


def read_predictions(
    file: str | Path, decimal: DecimalMark | None = None
) -> tuple[pd.DataFrame, str]:
    """Read and validate the predictions in `file`, whose decimal mark is `decimal`.

    Returns:
        A table with all of `COLUMNS`, and the file's SHA-256. `horizon` and `landmark` are in
            years. If not given, `model` is empty and `landmark` is 0. A blank risk is NaN. Each
            endpoint has one spelling.

    Raises:
        UserError: The file is missing or has no risks, or a row is incomplete, duplicated or out of
            range.
    """
    path = Path(str(file)).expanduser()
    if not path.is_file():
        raise UserError(f"path={file} is not a file. Name the table of predictions.")
    table = read_table(path, COLUMNS, ParseOptions(decimal=decimal, section="models.external"))
    rows = pd.DataFrame(
        {
            "id": values.parse_ids(table),
            "endpoint": _read_endpoint_names(table),
            "horizon": values.parse_numbers(table, "horizon"),
            "risk": _read_risks(table),
            "model": values.to_categorical(table["model"]) if "model" in table else "",
            "landmark": values.parse_numbers(table, "landmark") if "landmark" in table else 0.0,
        }
    )
    if rows["risk"].isna().all():
        raise UserError(f"{table.name} has no risks. Give a row for each person and endpoint.")
    for key in ("id", "endpoint", "horizon", "model"):
        table.reject_rows(
            key, rows[key].isna().to_numpy(), f"no {key}", "Fill it in, or drop the row."
        )
    rows["landmark"] = rows["landmark"].fillna(0).round(YEAR_DECIMALS)
    rows["horizon"] = rows["horizon"].round(YEAR_DECIMALS)
    table.reject_rows(
        "horizon",
        (rows["horizon"] <= 0).to_numpy(),
        "a horizon that is not positive",
        "Give the years from the landmark to the end of the prediction.",
    )
    table.reject_rows(
        "id",
        rows.drop(columns="risk").duplicated().to_numpy(),
        "a duplicate prediction",
        "Keep one row for each id, endpoint and horizon, or tell them apart with a column "
        "`model` or `landmark`.",
    )
    return rows, hash_file(path)


def _read_endpoint_names(table: Table) -> pd.Categorical:
    names = values.to_categorical(table["endpoint"])
    names_by_key = {normalize_column_name(name): name for name in names.categories}
    return values.map_categories(names, lambda name: names_by_key[normalize_column_name(name)])


def _read_risks(table: Table) -> Floats:
    remedy = "Give probabilities from 0 to 1: divide percentages by 100."
    if not values.is_typed_number(table["risk"]):
        has_percent_sign = values.match_strings(values.normalize_strings(table["risk"]), "%")
        table.reject_rows("risk", has_percent_sign, "a percentage", remedy)
    risks = values.parse_numbers(table, "risk")
    table.reject_rows(
        "risk", risks < 0, "a negative risk", "Give probabilities, or a blank for no prediction."
    )
    table.reject_rows("risk", risks > 1, "a risk above 1, probably a percentage", remedy)
    return risks
