"""Test helpers that write people and diagnoses as OMOP and MEDS databases.

People have id, sex, birth_date, start_date, end_date and death_date, and optionally split.
Diagnoses have id, code, vocabulary and date.
"""

import meds
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskbench.cohorts.simulated import simulate


def write_tables(directory, **tables):
    """Write each of `tables`, a DataFrame or a list of lines, as a CSV file in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        if isinstance(table, pd.DataFrame):
            table.to_csv(directory / f"{name}.csv", index=False)
        elif table is not None:
            (directory / f"{name}.csv").write_text("\n".join(table) + "\n", encoding="utf-8")
    return directory


def write_omop(directory, people, diagnoses, periods=True):
    concept = diagnoses[["vocabulary", "code"]].drop_duplicates()
    concept["number"] = 45_000_000 + np.arange(len(concept))
    rows = diagnoses.merge(concept)
    birth_date = people["birth_date"].dt
    is_dead = people["death_date"].notna()
    tables = {
        "person": {
            "person_id": people["id"],
            "gender_concept_id": people["sex"].map({"male": 8507, "female": 8532}),
            "year_of_birth": birth_date.year,
            "month_of_birth": birth_date.month,
            "day_of_birth": birth_date.day,
        },
        "condition_occurrence": {
            "person_id": rows["id"],
            "condition_start_date": rows["date"],
            "condition_source_value": rows["code"].str.replace(".", ""),
            "condition_source_concept_id": rows["number"],
        },
        "concept": {
            "concept_id": concept["number"],
            "vocabulary_id": concept["vocabulary"],
            "concept_code": concept["code"],
        },
        "death": {"person_id": people["id"][is_dead], "death_date": people["death_date"][is_dead]},
    }
    if periods:
        tables["observation_period"] = {
            "person_id": people["id"],
            "observation_period_start_date": people["start_date"],
            "observation_period_end_date": people["end_date"],
        }
    return write_tables(
        directory, **{name: pd.DataFrame(columns) for name, columns in tables.items()}
    )


def write_meds(directory, people, diagnoses):
    parts = [
        (
            people["id"],
            people["birth_date"].where(people["id"].isna()),
            "GENDER//" + people["sex"].str[0].str.upper(),
        ),
        (people["id"], people["birth_date"], meds.birth_code),
        (people["id"], people["start_date"], "REGISTRATION"),
        (diagnoses["id"], diagnoses["date"], diagnoses["vocabulary"] + "/" + diagnoses["code"]),
    ]
    dead = people.dropna(subset="death_date")
    parts.append((dead["id"], dead["death_date"], meds.death_code))
    columns = ("subject_id", "time", "code")
    tables = [pd.DataFrame(dict(zip(columns, part, strict=True))) for part in parts]
    # pandas 2 fills an all-missing column by a call that NumPy deprecates.
    events = pd.concat(
        table.astype({"time": "datetime64[us]"}).astype({"time": object}) for table in tables
    )
    events["time"] = pd.to_datetime(events["time"])
    splits = None
    if "split" in people:
        names = people["split"].map({"train": meds.train_split, "test": meds.held_out_split})
        splits = dict(zip(people["id"], names, strict=True))
    return write_events(directory, events, splits)


def write_events(directory, events, splits=None, parents=None, shards=2):
    """Write `events` as a MEDS dataset, validating each file against the `meds` schema."""
    events = events.assign(time=pd.to_datetime(events["time"], format="ISO8601").astype("M8[us]"))
    events = events.sort_values(["subject_id", "time"], na_position="first")
    files = [
        (f"{meds.data_subdirectory}/part/{shard}.parquet", meds.DataSchema, dict(rows.items()))
        for shard, rows in events.groupby(events["subject_id"] % shards)
    ]
    if splits:
        columns = {"subject_id": list(splits), "split": list(splits.values())}
        files.append((meds.subject_splits_filepath, meds.SubjectSplitSchema, columns))
    if parents:
        columns = {"code": list(parents), "parent_codes": list(parents.values())}
        columns["description"] = columns["code"]
        files.append((meds.code_metadata_filepath, meds.CodeMetadataSchema, columns))
    for name, schema, columns in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(schema.align(pa.table(columns)), directory / name)
        schema.validate(pq.read_table(directory / name))
    return directory


def simulate_dated_tables(n, diseases=12):
    """Return dated people with 64-bit ids, diagnoses with invented ICD codes, and their map."""
    cohort, rng = simulate(n, diseases=diseases), np.random.default_rng(0)
    recruitment_date = pd.Timestamp("2008-01-01") + pd.to_timedelta(rng.integers(0, 1000, n), "D")

    def to_timedelta(ages):
        return pd.to_timedelta(np.round(np.asarray(ages) * 365.25), "D")

    birth = recruitment_date - to_timedelta(cohort.column("recruitment_age"))
    people = pd.DataFrame(
        {
            "id": rng.integers(-(2**63), 2**63, n),
            "sex": cohort.people["sex"],
            "birth_date": birth,
            "recruitment_date": recruitment_date,
            "start_date": birth + to_timedelta(cohort.column("start_age")),
            "end_date": birth + to_timedelta(cohort.column("end_age")),
            "split": rng.choice(["train", "test"], n),
        }
    )
    people["death_date"] = people["end_date"].where(cohort.people["died"])
    events = cohort.diagnoses
    codes = np.array([f"K{10 + index}.9" for index in range(len(events.names))])
    diagnoses = pd.DataFrame(
        {
            "id": people["id"].to_numpy()[events.person],
            "code": codes[events.kind],
            "vocabulary": "ICD10CM",
            "date": birth[events.person] + to_timedelta(events.age),
        }
    )
    return people, diagnoses, pd.DataFrame({"icd10cm": codes, "phecode": events.names})


def get_ages(cohort, column):
    return dict(zip(cohort.people["id"], cohort.column(column).round(1).tolist(), strict=True))


def get_history(cohort):
    """Return the age at each diagnosis by (id, code)."""
    events, ids = cohort.diagnoses, cohort.people["id"]
    entries = zip(events.person, events.kind, events.age.round(1).tolist(), strict=True)
    return {(ids[person], events.names[code_index]): age for person, code_index, age in entries}


def get_measurements(cohort, birth_date):
    """Return {(id, name): {ISO date: value}}, for people who were all born on `birth_date`."""
    table, ids, series = cohort.measurements, cohort.people["id"], {}
    days = np.datetime64(birth_date) + np.round(table.age * 365.25).astype("timedelta64[D]")
    for person, kind, day, value in zip(table.person, table.kind, days, table.value, strict=True):
        series.setdefault((ids[person], table.names[kind]), {})[str(day)] = round(float(value), 3)
    return series
