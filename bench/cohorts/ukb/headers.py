"""Parsing of the column headers that UK Biobank export tools write."""

import re
from functools import cache
from typing import NamedTuple

from riskbench.cohorts.ukb import fields
from riskbench.core.columns import normalize_column_name

TITLED_ID = "participant_id"
RECORD_TABLES = ("hesin", "hesin_diag", "death", "death_cause")
#: The keys of the id column, in order of precedence.
ID_KEYS = (
    *("eid", "f.eid", "f_eid", "n_eid", "participant.eid", "participant_eid"),
    *(f"{table}.eid" for table in RECORD_TABLES),
    *(TITLED_ID, "userid", "xeid", "id"),
)

_RAP = re.compile(r"(?:participant[._])?p(\d+)(?:_i(\d{1,3}))?(?:_a(\d{1,4}))?")
# ukbconv's 31-0.0, f.31.0.0 and n_31_0_0; R's X31.0.0; PHESANT's x31_0_0; ukbtools' sex_f31_0_0.
_NUMBERED = re.compile(r"(?:x|f[._]?|(?:n|s|ts)_|.*_f)?(\d+)[._](\d{1,3})[._](\d{1,4})")
_TITLED = re.compile(r"(.*?)(?:_?\|_?instance_(\d{1,3}))?(?:_?\|_?array_(\d{1,4}))?")


class FieldColumn(NamedTuple):
    """The field id, instance index and array index of one column."""

    field: int
    instance: int = 0
    array: int = 0


def parse_header(header: str, titled: bool = False) -> FieldColumn | None:
    """Return the field column that `header` names, or None.

    With `titled`, also accept the field titles that RAP can write instead of names.
    """
    key = normalize_column_name(header)
    if parts := _RAP.fullmatch(key) or _NUMBERED.fullmatch(key):
        return FieldColumn(*(int(part or 0) for part in parts.groups()))
    if titled and (parts := _TITLED.fullmatch(key)):
        title = re.sub(r"^(standard_prs)_for_.*(_\(\w+\))$", r"\1\2", parts[1])
        title = re.sub(r"(?<=_first_reported)_.*", "", title)
        if field := _index_field_titles().get(title):
            return FieldColumn(field, int(parts[2] or 0), int(parts[3] or 0))
    return None


@cache
def _index_field_titles() -> dict[str, int]:
    catalogue = [*fields.BY_ID.values(), *fields.list_export_fields(with_first_occurrences=True)]
    return {normalize_column_name(field.title): field.id for field in catalogue}
