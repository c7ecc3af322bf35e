"""Selection of the fields to read, from an export's headers alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from riskbench.cohorts.tables.baseline import NEVER_VISIBLE
from riskbench.cohorts.ukb import fields, records
from riskbench.cohorts.ukb.fields import Field
from riskbench.cohorts.ukb.headers import FieldColumn, parse_header
from riskbench.cohorts.ukb.layout import FileLayout
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice

_EXPORT_HINT = "`riskbench fields` lists what to export."
DEATH_SOURCES = ("death", "contributory")
_RECORD_COLUMNS = {
    "hospital": tuple(records.DIAGNOSIS_COLUMNS),
    **dict.fromkeys(DEATH_SOURCES, ("cause_icd10",)),
}
# Loss to follow-up; deaths, cancers, hospital records and derived outcomes; first occurrences.
_OUTCOME_FIELD_RANGES = (range(190, 192), range(40000, 43000), range(130000, 132606))


@dataclass(frozen=True, eq=False)
class FieldSelection:
    """The diagnosis sources and fields to read.

    Attributes:
        sources: Names of the diagnosis sources.
        fields: The fields to read where exported.
        has_icd9: Whether the export has ICD-9 hospital diagnoses.
        notes: Warnings about missing or unused fields.
    """

    sources: tuple[str, ...]
    fields: list[Field]
    has_icd9: bool
    notes: list[str]

    def is_file_needed(self, layout: FileLayout, extra: Mapping[str, FieldColumn]) -> bool:
        """Return whether `layout` has a selected field or one of the `extra` columns."""
        return any(map(layout.get_field_keys, self.fields)) or any(
            column in layout.columns for column in extra.values()
        )


def select_fields(
    layouts: Sequence[FileLayout],
    requested_sources: Sequence[str] | str | None,
    read_outcomes: bool,
    read_later_visits: bool,
) -> FieldSelection:
    """Select the fields to read from the files described by `layouts`.

    Args:
        layouts: The headers of every file.
        requested_sources: The value of `cohort.sources`, or None for the default.
        read_outcomes: If false, deaths and loss to follow-up are neither required nor read.
        read_later_visits: Whether to read the repeated fields of later visits.

    Raises:
        UserError: A required field or a requested source is missing.
    """

    def has_field(field: Field, *record_columns: str) -> bool:
        return any(
            layout.get_field_keys(field) or layout.has_record_column(*record_columns)
            for layout in layouts
        )

    for field in fields.ESSENTIAL:
        if field is not fields.BIRTH_MONTH and not has_field(field):
            raise UserError(
                f"The export lacks {field}, at instance 0 if it has any. {_EXPORT_HINT}"
            )
    if read_outcomes and not has_field(fields.DEATH, "date_of_death"):
        raise UserError(
            f"The export lacks both {fields.DEATH} and the death table, so deaths would count "
            f"as event-free follow-up. {_EXPORT_HINT}"
        )

    notes = []
    groups = {source: list(group) for source, group in fields.SOURCES.items()}
    for field, main_fields in fields.MAIN_ONLY.items():
        if not has_field(field, *records.DIAGNOSIS_COLUMNS) and has_field(main_fields[0]):
            groups["hospital"] += main_fields
            notes.append(
                f"There is no {field}, so only the main diagnoses of {main_fields[0].id} count."
            )
    available_sources = [
        source
        for source, group in groups.items()
        if any(has_field(field, *_RECORD_COLUMNS.get(source, ())) for field in group)
    ]
    sources = _resolve_sources(requested_sources, available_sources)
    icd10 = (fields.HOSPITAL_10, fields.HOSPITAL_10_DATES, fields.MAIN_10)
    if "hospital" in sources and not any(has_field(field, "diag_icd10") for field in icd10):
        raise UserError(
            "The export's hospital diagnoses are only those in ICD-9, which end in the 1990s. Add "
            "fields 41270 and 41280, or hesin_diag's column diag_icd10."
        )
    if "first_occurrences" in available_sources and requested_sources is None:
        notes.append("First occurrences are not read unless cohort.sources lists them.")
    if read_outcomes and has_field(fields.LOSS_REASON) and not has_field(fields.LOST_TO_FOLLOW_UP):
        raise UserError(
            f"The export has {fields.LOSS_REASON} but not {fields.LOST_TO_FOLLOW_UP}, so those "
            f"losses cannot be censored. {_EXPORT_HINT}"
        )
    if read_outcomes and "death" not in available_sources:
        notes.append(f"There is no {fields.CAUSE}, so a death outside hospital is never a case.")

    sources = tuple(source for source in sources if read_outcomes or source not in DEATH_SOURCES)
    selected_fields = [
        *fields.ESSENTIAL,
        *(fields.FOLLOW_UP if read_outcomes else ()),
        *fields.BASELINE,
        *(fields.REPEATED if read_later_visits else ()),
    ]
    selected_fields += [field for source in sources for field in groups[source]]
    has_icd9 = has_field(fields.HOSPITAL_9, "diag_icd9") or has_field(fields.MAIN_9)
    return FieldSelection(sources, selected_fields, has_icd9, notes)


def resolve_extra_columns(
    fields_by_name: Mapping[str, int | str] | None,
    covariates: Sequence[str],
    layouts: Sequence[FileLayout],
) -> dict[str, FieldColumn]:
    """Resolve `cohort.fields`, and the `covariates` that are export headers, by column key.

    Raises:
        UserError: A field is malformed, absent or not known at recruitment, or a name is reserved.
    """
    if not isinstance(fields_by_name, Mapping | None):
        raise UserError(
            f"cohort.fields must map names to fields, as in {{townsend:22189}}, "
            f"not {fields_by_name!r}."
        )
    requests = [("cohort.covariates", name, name) for name in covariates if parse_header(str(name))]
    requests += [
        ("cohort.fields", name, str(field)) for name, field in (fields_by_name or {}).items()
    ]
    columns = {}
    for setting, name, field in requests:
        column = parse_header(f"p{field}" if field.isdigit() else field)
        if column is None:
            raise UserError(
                f"{setting}: {field!r} is not a field. Write it as 22189 or p4079_i0_a1."
            )
        if column.instance or any(column.field in id_range for id_range in _OUTCOME_FIELD_RANGES):
            raise UserError(
                f"{setting} may not include {field}: it is from a later visit or health records, "
                "and was not known at recruitment. Remove it."
            )
        if not any(column in layout.columns for layout in layouts):
            raise UserError(f"{setting} names the field {field}, which the export lacks.")
        key = normalize_column_name(str(name))
        if key in (*NEVER_VISIBLE, "sex", "recruitment_age", "start_age"):
            raise UserError(f"{setting}: the name {name!r} is reserved. Choose another.")
        columns[key] = column
    return columns


def _resolve_sources(
    requested_sources: Sequence[str] | str | None, available_sources: Sequence[str]
) -> tuple[str, ...]:
    if requested_sources is None:
        if "hospital" not in available_sources:
            alternative = (
                f" To use only what it has, set cohort.sources=[{','.join(available_sources)}]."
            )
            raise UserError(
                "The export has no hospital diagnoses: fields 41270 and 41280, or the tables hesin "
                f"and hesin_diag. {_EXPORT_HINT}{alternative if available_sources else ''}"
            )
        return tuple(source for source in available_sources if source != "first_occurrences")
    sources = (
        tuple(requested_sources)
        if isinstance(requested_sources, list | tuple)
        else (str(requested_sources),)
    )
    for source in sources or (None,):
        validate_choice("cohort.sources", source, tuple(fields.SOURCES))
        if source not in available_sources:
            raise UserError(
                f"cohort.sources lists {source}, which the export lacks. {_EXPORT_HINT}"
            )
    return tuple(dict.fromkeys(sources))
