"""Cohort assembly from a Medical Event Data Standard (MEDS) 0.3 or 0.4 dataset."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskbench.cohorts.ehr.database import Database, build_ehr_cohort, find_person_rows
from riskbench.cohorts.ehr.demographics import SEX_LABELS, is_nonresponse
from riskbench.cohorts.ehr.measurement_map import MeasurementMap
from riskbench.cohorts.ehr.recruitment import (
    RecruitmentRule,
    Timelines,
    find_first_days,
    find_last_days,
)
from riskbench.cohorts.ehr.results import SourceMeasurements
from riskbench.cohorts.ehr.source_codes import (
    SNOMED,
    VOCABULARY_COLUMNS,
    SourceCode,
    SourceDiagnoses,
    read_vocabulary_names,
    resolve_vocabularies,
)
from riskbench.cohorts.lookup import find_first_column
from riskbench.cohorts.meds.codes import (
    BIRTH,
    DEATH,
    DEMOGRAPHIC_ATTRIBUTES,
    IMPLIED_DEATH,
    SEX_ATTRIBUTES,
    CodeParser,
    PersonAttribute,
    is_visit_code,
)
from riskbench.cohorts.meds.measurements import NUMBER, UNIT_COLUMNS, MeasurementCollector
from riskbench.cohorts.settings import ReaderSettings
from riskbench.cohorts.tables.follow_up_synonyms import FollowUpEvent, classify_column
from riskbench.core.arrays import Floats, Ints
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError, format_names
from riskbench.core.validation import validate_list
from riskbench.data.cohort import Cohort
from riskbench.data.provenance import TrainingProvenance
from riskbench.io import limits, values
from riskbench.io.dates import parse_day_ordinals
from riskbench.io.table import ParseOptions, Table
from riskbench.io.table_files import read_batches, read_header, read_table, require_directory

# MEDS 0.3.0 has patient_id and patient_splits.parquet.
ID_COLUMNS, SPLIT_FILES = ("subject_id", "patient_id"), ("subject_splits", "patient_splits")
COLUMNS = (*ID_COLUMNS, "time", "code", "text_value", "end", *VOCABULARY_COLUMNS)
SPLITS = {"train": "train", "tuning": "train", "held_out": "test"}
_REMEDY = (
    "Write diagnoses as ICD10CM/E11.9 or DIAGNOSIS//ICD//10//E119, or give such a code as their "
    "parent_codes in metadata/codes.parquet."
)


@dataclass(frozen=True, eq=False)
class _EventBatch:
    """The data retained from one batch of events. People are indices into `ids`.

    Attributes:
        ids: The batch's distinct subject ids.
        diagnoses: Its diagnosis events.
        attributes: Its births, deaths and demographics: columns person, day, name and value.
        days: Each person's first, second and last event day, shape (3, person_count). The second is
            needed because the first may be the day of birth.
        other_codes: Up to five unrecognized codes, for error messages.
        missing_id_count: Number of events with no subject id.
    """

    ids: "pd.Index[str]"
    diagnoses: SourceDiagnoses
    attributes: pd.DataFrame
    days: Floats
    other_codes: list[str]
    missing_id_count: int


def read_meds(
    path: str | Path,
    *,
    female_code: str | None = None,
    male_code: str | None = None,
    numeric_codes: Sequence[str] | str | None = None,
    to_predict: TrainingProvenance | bool = False,
    **options: Any,
) -> Cohort:
    """Read a cohort from a MEDS dataset.

    Args:
        path: The directory that holds `data/` and, optionally, `metadata/`.
        female_code: The dataset's code for female sex, if it is not recognized by default.
        male_code: The same for male sex.
        numeric_codes: The numeric codes outside the measurement map to read under their own names.
            A final `*` is a wildcard. None reads all of them, or none if they exceed the limit.
        to_predict: If set, read for prediction: the end of follow-up is not required.
        **options: Exactly one of `recruitment_date`, `years_after_first_record` and
            `recruitment_table`; `records_end` and `observed_until`; `read_measurements`,
            `measurement_map`, `default_map` and `exposure_days`; and the settings common to all
            cohort readers.

    Returns:
        The recruited people, their diagnoses and their measurements.

    Raises:
        UserError: A setting is invalid, or the dataset has no births, diagnoses or codes for sex.
    """
    rule, shared = RecruitmentRule.extract_from_settings(not to_predict, **options)
    measurement_map, shared = MeasurementMap.extract_from_settings(**shared)
    if numeric_codes is not None:
        numeric_codes = [numeric_codes] if isinstance(numeric_codes, str) else numeric_codes
        validate_list("cohort.numeric_codes", numeric_codes, str)
    settings = ReaderSettings.from_keywords(shared)
    directory = require_directory(path, "data/ and metadata/")
    shards = _find_shards(directory)
    codes_path, *splits_paths = (
        directory / "metadata" / f"{name}.parquet" for name in ("codes", *SPLIT_FILES)
    )
    splits_path = next(filter(Path.is_file, splits_paths), splits_paths[0])
    sexes = {"female": female_code, "male": male_code}
    overrides = {
        str(code): PersonAttribute("sex", sex) for sex, code in sexes.items() if code is not None
    }
    parse_code = CodeParser(
        settings, overrides, _read_parent_codes(codes_path) if codes_path.is_file() else {}
    )
    collector = None
    if measurement_map:
        collector = MeasurementCollector(measurement_map, numeric_codes, parse_code.parents)
    batches = list(_iter_batches(shards, parse_code, settings.parse_options, collector))

    person_indices, ids = pd.factorize(np.concatenate([batch.ids for batch in batches]))
    ids = pd.Index(ids, dtype=object)
    limits.PEOPLE.validate_count(str(directory), len(ids))
    batch_person_indices = np.split(
        person_indices, np.cumsum([len(batch.ids) for batch in batches[:-1]])
    )
    pairs = list(zip(batches, batch_person_indices, strict=True))
    diagnoses = SourceDiagnoses.from_parts(
        [
            replace(batch.diagnoses, person=indices[batch.diagnoses.person])
            for batch, indices in pairs
        ]
    )
    attributes = pd.concat(
        [
            batch.attributes.assign(person=indices[batch.attributes["person"]])
            for batch, indices in pairs
        ]
    )
    timelines = _build_timelines(
        len(ids), attributes, person_indices, np.hstack([batch.days for batch in batches])
    )
    examples = format_names(
        dict.fromkeys(code for batch in batches for code in batch.other_codes), 5
    )
    exclusion_counts = Counter(
        {"events with no subject_id": sum(batch.missing_id_count for batch in batches)}
    )
    exclusion_counts["further death records of one person"] = int(
        (attributes["name"] == DEATH).sum() - timelines.dead.sum()
    )
    del batches, pairs

    if np.isnan(timelines.birth).all():
        raise UserError(f"{directory} has no {BIRTH} event with a time, so ages are unknown.")
    if not len(diagnoses.kind) and not to_predict:
        raise UserError(f"{directory} has no diagnoses, only codes such as {examples}. {_REMEDY}")
    columns, recorded_on = _extract_demographics(len(ids), attributes)
    if columns["sex"].null_count == len(ids) and not rule.table:
        raise UserError(
            f"{directory} has no recognized code for sex, such as GENDER//F. Set "
            "cohort.female_code=... and cohort.male_code=..."
        )
    # SNOMED also codes non-diagnosis events, so no minimum ICD fraction applies.
    diagnoses, unread_counts, notes = resolve_vocabularies(
        diagnoses, settings, to_predict, str(directory), _REMEDY, min_supported_share=0
    )
    if splits_path.is_file():
        columns |= _read_splits(splits_path, ids)
        notes.append("split=column trains on the splits train and tuning, and scores held_out.")
    files = [*shards, *filter(Path.is_file, (codes_path, splits_path))]
    database = Database(
        "meds",
        directory,
        files,
        ids,
        timelines,
        columns,
        diagnoses,
        exclusion_counts + unread_counts,
        notes,
        recorded_on,
        measurement_map,
        collector.build_source(person_indices) if collector else SourceMeasurements(),
    )
    return build_ehr_cohort(database, rule, settings.parse_options, to_predict, **shared)


def _find_shards(directory: Path) -> list[Path]:
    shards = [
        path
        for path in sorted((directory / "data").rglob("*.parquet"))
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
    if not shards:
        raise UserError(
            f"{directory} has no data/**/*.parquet. Name the root of the MEDS dataset: the "
            "directory that holds data/ and metadata/."
        )
    return shards


def _read_parent_codes(path: Path) -> dict[str, list[str]]:
    keys = ("code", "parent_codes")
    table = read_table(path, keys, ParseOptions(), keys)
    if "parent_codes" not in table or not pa.types.is_nested(table["parent_codes"].type):
        return {}
    pairs = zip(*(table[key].to_pylist() for key in keys), strict=True)
    return {code: parents for code, parents in pairs if parents}


def _iter_batches(
    shards: list[Path],
    parse_code: CodeParser,
    parse_options: ParseOptions,
    collector: MeasurementCollector | None,
) -> Iterator[_EventBatch]:
    diagnosis_count = 0
    columns = (*COLUMNS, NUMBER, *UNIT_COLUMNS) if collector else COLUMNS
    for shard in shards:
        name = f"{shard.parent.name}/{shard.name}"
        _validate_columns(shard, name)
        for table in read_batches(shard, COLUMNS, parse_options, columns):
            batch = _parse_batch(replace(table, name=name), parse_code, collector)
            diagnosis_count += len(batch.diagnoses.kind)
            limits.DIAGNOSES.validate_count("The dataset", diagnosis_count)
            yield batch


def _validate_columns(shard: Path, name: str) -> None:
    """Raise `UserError` if `shard` lacks a MEDS column, or states death or loss in another."""
    keys = list(map(normalize_column_name, read_header(shard, COLUMNS)))
    if "events" in keys and "code" not in keys:
        raise UserError(
            f"{name} has the nested column 'events' of MEDS 0.1 and 0.2. Convert the dataset to "
            "MEDS 0.3 or later, with one row per event."
        )
    header = Table(name, dict.fromkeys(keys, pa.nulls(0)), ParseOptions())
    for candidates in (ID_COLUMNS, ["time"], ["code"]):
        find_first_column(header, candidates)
    for key in keys:
        meaning = classify_column(key)
        if meaning and meaning.event in (FollowUpEvent.DEATH, FollowUpEvent.LOSS):
            raise UserError(
                f"{name} has the column {key!r}, which is not part of MEDS. Write deaths as "
                f"{DEATH} events and a loss to follow-up as end_date in "
                "cohort.recruitment_table, and remove the column."
            )


def _parse_codes(
    table: Table, parse_code: CodeParser
) -> tuple[list[str], list[PersonAttribute | SourceCode | None], Ints]:
    """Return the distinct codes, their meanings, and each row's index into both (-1 if blank)."""
    codes = values.to_categorical(table["code"])
    vocabularies = read_vocabulary_names(table)
    if not len(vocabularies.categories):
        return list(codes.categories), list(map(parse_code, codes.categories)), codes.codes
    names, code_names = [None, *vocabularies.categories], ["", *codes.categories]
    code_index, pair_keys = pd.factorize(
        (codes.codes.astype(np.int64) + 1) * len(names) + vocabularies.codes + 1
    )
    pairs = [(code_names[key // len(names)], names[key % len(names)]) for key in pair_keys]
    meanings = [parse_code.parse_with_vocabulary(*pair) for pair in pairs]
    return [code for code, _ in pairs], meanings, code_index


def _parse_batch(
    table: Table, parse_code: CodeParser, collector: MeasurementCollector | None
) -> _EventBatch:
    ids = values.parse_ids(table, find_first_column(table, ID_COLUMNS))
    codes, meanings, code_index = _parse_codes(table, parse_code)
    person, day = ids.codes.astype(np.int64), parse_day_ordinals(table, ["time"])["time"]
    if collector:
        # SNOMED codes observations as well as diagnoses.
        is_other_code = np.array(
            [
                parsed is None or getattr(parsed, "vocabulary", None) == SNOMED
                for parsed in meanings
            ],
            bool,
        )
        collector.add_batch(table, codes, code_index, is_other_code, ids, day)
    parsed_codes = [*meanings, None]
    is_label, is_attribute = (
        np.array([isinstance(parsed, kind) for parsed in parsed_codes])
        for kind in (SourceCode, PersonAttribute)
    )

    rows = is_label[code_index] & (person >= 0)
    labels = [parsed for parsed in parsed_codes if isinstance(parsed, SourceCode)]
    kind = (np.cumsum(is_label) - 1)[code_index[rows]]
    diagnoses = SourceDiagnoses(labels, kind, person[rows], day[rows])

    rows = is_attribute[code_index] & (person >= 0)
    distinct_attributes = pd.DataFrame(
        [parsed for parsed in parsed_codes if isinstance(parsed, PersonAttribute)],
        columns=PersonAttribute._fields,
    )
    attributes = distinct_attributes.take(
        (np.cumsum(is_attribute) - 1)[code_index[rows]]
    ).reset_index(drop=True)
    if "text_value" in table:
        texts = values.normalize_strings(table["text_value"].filter(rows)).to_numpy(
            zero_copy_only=False
        )
        attributes["value"] = np.where(attributes["value"].isna(), texts, attributes["value"])
    attributes = attributes.assign(person=person[rows], day=day[rows])

    # A discharge is a record, unlike the other attributes.
    rows[rows] = (attributes["name"] != IMPLIED_DEATH).to_numpy()
    person_count, event_day = len(ids.categories), np.where(rows, np.nan, day)
    first = find_first_days(person_count, person, event_day)
    second = find_first_days(
        person_count, person, np.where(event_day > np.append(first, 0)[person], event_day, np.nan)
    )
    if "end" in table and pa.types.is_temporal(table["end"].type):
        # meds_etl dates a visit at its start. Other events, such as prescriptions, may end later.
        is_visit = np.array([*map(is_visit_code, codes), False])[code_index]
        end_day = parse_day_ordinals(table, ["end"])["end"]
        event_day = np.where(is_visit, np.fmax(event_day, end_day), event_day)
    span = np.array([first, second, find_last_days(person_count, person, event_day)])
    other_codes = [code for code, parsed in zip(codes, meanings, strict=True) if parsed is None]
    return _EventBatch(
        ids.categories, diagnoses, attributes, span, other_codes[:5], int((person < 0).sum())
    )


def _build_timelines(
    person_count: int, attributes: pd.DataFrame, person: Ints, spans: Floats
) -> Timelines:
    births, deaths = (attributes[attributes["name"] == name] for name in (BIRTH, DEATH))
    birth, death = (
        find_first_days(person_count, events["person"].to_numpy(), events["day"].to_numpy())
        for events in (births, deaths)
    )
    discharges = attributes[attributes["name"] == IMPLIED_DEATH]
    implied_death = find_last_days(
        person_count, discharges["person"].to_numpy(), discharges["day"].to_numpy()
    )
    is_dead = np.bincount(deaths["person"], minlength=person_count) > 0
    # Converters date static attributes at birth, which must not count as the start of records.
    first = np.fmin.reduce(np.where(spans > birth[person], spans, np.nan))
    return Timelines(
        birth,
        death,
        is_dead,
        find_first_days(person_count, person, first),
        find_last_days(person_count, person, spans[-1]),
        implied_death=implied_death,
    )


def _extract_demographics(
    person_count: int, attributes: pd.DataFrame
) -> tuple[dict[str, pa.Array], dict[str, Floats]]:
    """Return each person's first stated sex, race and ethnicity, and the days of record."""
    attributes = attributes[
        attributes["name"].isin(DEMOGRAPHIC_ATTRIBUTES) & attributes["value"].notna()
    ]
    is_sex = attributes["name"].isin(SEX_ATTRIBUTES)
    sex = attributes["value"].map(
        {label: SEX_LABELS.get(label.lower()) for label in set(attributes["value"])}
    )
    attributes = attributes.assign(value=attributes["value"].mask(is_sex, sex))
    attributes = attributes[attributes["value"].notna() | (attributes["name"] == "sex")]
    nonresponses = list(filter(is_nonresponse, attributes["value"].dropna().unique()))
    attributes = attributes.assign(is_nonresponse=attributes["value"].isin(nonresponses))
    # Sex takes precedence: where both are recorded, gender is gender identity.
    attributes = attributes.sort_values(
        ["is_nonresponse", "day", "name", "value"],
        ascending=[True, True, False, True],
        na_position="first",
    ).replace({"name": {"gender": "sex"}})
    first_records = {
        name: attributes[attributes["name"] == name]
        .drop_duplicates("person")
        .set_index("person")
        .reindex(range(person_count))
        for name in ("sex", "race", "ethnicity")
    }
    columns = {
        name: pa.array(records["value"], pa.large_string(), from_pandas=True)
        for name, records in first_records.items()
    }
    return columns, {
        name: records["day"].to_numpy(float) for name, records in first_records.items()
    }


def _read_splits(path: Path, ids: "pd.Index[str]") -> dict[str, pa.Array]:
    """Return `split` (train or test) and `meds_split`, the dataset's original split names."""
    table = read_table(path, (*ID_COLUMNS, "split"), ParseOptions())
    row, _ = find_person_rows(table, ids, "Put each subject in one split.")
    names = values.normalize_strings(table["split"]).take(row)
    split_index = pc.index_in(pc.utf8_lower(names), pa.array(list(SPLITS), names.type))
    return {"meds_split": names, "split": pa.array(list(SPLITS.values())).take(split_index)}
