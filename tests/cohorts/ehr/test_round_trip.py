"""A random cohort, written as OMOP or MEDS in random accepted spellings, is read back."""

import numpy as np
import pandas as pd
import pytest

from riskbench.cohorts.meds import read_meds
from riskbench.cohorts.omop import read_omop

RECRUITMENT, RECORDS_END = pd.Timestamp("2010-01-01"), pd.Timestamp("2020-01-01")
RULE = {"recruitment_date": "2010-01-01", "records_end": "2020-01-01", "chapters": "A-Z"}
PERSON_COUNT, MASKED_COUNT = 40, 2
# V10.3 is valid in both revisions, so its vocabulary must be read.
CODES = [("ICD10CM", "I21.9"), ("ICD10CM", "E11.9"), ("ICD9CM", "V10.3"), ("ICD9CM", "038.9")]
RACE_IDS = {"White": [8527, 38003614], "Black": [8516, 38003605], "Asian": [8515, 38003585]}
RACE_CODES = {"White": "5", "Black": "3.01", "Asian": "2"}


def choose_option(rng, *options):
    return options[rng.integers(len(options))]


def draw_dates(rng, start, day_count, size):
    return pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, day_count, size), "D")


def draw_cohort(rng):
    """Return people and diagnoses. The first `MASKED_COUNT` people have a masked birth date."""
    people = pd.DataFrame(
        {
            "id": rng.integers(1, 2**62, PERSON_COUNT),
            "sex": rng.choice(["female", "male"], PERSON_COUNT),
            "race": rng.choice(list(RACE_IDS), PERSON_COUNT),
            "birth": draw_dates(rng, "1940-01-01", 9000, PERSON_COUNT),
            "start": draw_dates(rng, "2000-01-01", 3000, PERSON_COUNT),
            "death": draw_dates(rng, "2011-01-01", 3000, PERSON_COUNT),
        }
    )
    people["death"] = people["death"].where(rng.random(PERSON_COUNT) < 0.4)
    people.loc[: MASKED_COUNT - 1, "birth"] = pd.Timestamp("1710-01-01")
    people["end"] = people["death"].fillna(RECORDS_END)
    rows = []
    for person in people.itertuples():
        first, second, last = (CODES[index] for index in rng.permutation(len(CODES))[:3])
        onset = person.start + np.timedelta64(rng.integers((person.end - person.start).days), "D")
        rows += [(person.id, *first, person.start), (person.id, *second, onset)]
        if pd.notna(person.death):
            rows.append((person.id, *last, person.death + np.timedelta64(rng.integers(3), "D")))
    return people, pd.DataFrame(rows, columns=["id", "vocabulary", "code", "date"])


def write_random_table(rng, directory, name, columns):
    table = pd.DataFrame(columns).sample(frac=1, random_state=rng)
    table = table[rng.permutation(table.columns)]
    table = table.rename(columns=choose_option(rng, str.lower, str.upper))
    stem = choose_option(rng, name, name.upper(), f"{name}_000000000000")
    if rng.random() < 0.3:
        table.to_parquet(directory / f"{stem}.parquet", index=False)
        return
    table.to_csv(
        directory / (stem + choose_option(rng, ".csv", ".csv.gz", ".txt")),
        index=False,
        sep=choose_option(rng, ",", ";", "\t", "|"),
        na_rep=choose_option(rng, "", "NA", "NULL"),
        lineterminator=choose_option(rng, "\n", "\r\n"),
        date_format=choose_option(rng, "%Y-%m-%d", "%Y-%m-%d 13:05:00", "%d%b%Y", "%Y%m%d"),
    )


def write_random_omop(rng, directory, people, diagnoses):
    birth, dead = people["birth"], people.dropna(subset="death")
    sex_ids = people["sex"].map({"female": 8532, "male": 8507})
    is_mapped = rng.random(len(people)) < 0.5
    race_ids = people["race"].map(lambda race: rng.choice(RACE_IDS[race]))
    person = {"person_id": people["id"]}
    person |= choose_option(
        rng,
        {"gender_concept_id": sex_ids * is_mapped, "gender_source_value": people["sex"].str[0]},
        {"sex_at_birth": people["sex"].str.title(), "gender_concept_id": 45878463},
    )
    person |= choose_option(
        rng,
        {"race_concept_id": race_ids * is_mapped, "race_source_value": people["race"].str.upper()},
        {"race_concept_id": race_ids, "ethnicity_concept_id": 38003564},
        {"race": people["race"]},
    )
    person |= choose_option(
        rng,
        {f"{part}_of_birth": getattr(birth.dt, part) for part in ("year", "month", "day")},
        {"birth_datetime": birth},
    )
    tables = {"person": person}
    death_table = choose_option(rng, "person", "death", "aou_death", "visit_occurrence")
    if death_table == "person":
        person["death_datetime"] = people["death"]
    elif death_table == "visit_occurrence":
        tables[death_table] = {"person_id": dead["id"], "visit_start_date": dead["death"]}
        key = choose_option(rng, "discharge_to_concept_id", "discharged_to_concept_id")
        tables[death_table][key] = 4216643
    else:
        key = choose_option(rng, "death_date", "death_datetime")
        tables[death_table] = {"person_id": dead["id"], key: dead["death"]}
    codes, vocabularies = diagnoses["code"], diagnoses["vocabulary"]
    concept_ids = codes.map({code: index + 1 for index, (_, code) in enumerate(CODES)})
    tables["concept"] = [
        {"concept_id": index + 1, "vocabulary_id": vocabulary, "concept_code": code}
        for index, (vocabulary, code) in enumerate(CODES)
    ]
    tables["condition_occurrence"] = {
        "person_id": diagnoses["id"],
        choose_option(rng, "condition_start_date", "condition_start_datetime"): diagnoses["date"],
    } | choose_option(
        rng,
        {"condition_source_concept_id": concept_ids},
        {"condition_source_value": vocabularies + ":" + codes},
        {"condition_source_value": codes, "icd_version": vocabularies.str[3:-2]},
        {"code": codes, "source_vocabulary": vocabularies, "vocabulary_id": "SNOMED"},
    )
    for name, columns in tables.items():
        write_random_table(rng, directory, name, columns)


def write_random_meds(rng, directory, people, diagnoses):
    birth_code = choose_option(rng, "MEDS_BIRTH", "SNOMED/184099003", "DOB")
    death_code = choose_option(rng, "MEDS_DEATH", "SNOMED/419620001", "HOSPITAL_DISCHARGE//DIED")
    rows = []
    for person in people.itertuples():
        prefix = choose_option(rng, "GENDER//", "MIMIC_IV_Gender/", "DEMOGRAPHICS//SEX//")
        race = choose_option(
            rng,
            f"Race/{RACE_CODES[person.race]}",
            f"RACE//{rng.choice(RACE_IDS[person.race])}",
            f"MIMIC_IV_Race/{person.race}",
            f"ETHNICITY//{person.race.upper()}",
        )
        static_time = choose_option(rng, pd.NaT, person.birth)
        rows += [
            (person.id, person.birth, birth_code, None),
            (person.id, static_time, prefix + choose_option(rng, person.sex, person.sex[0]), None),
            (person.id, static_time, "RACE//UNKNOWN", None),
            (person.id, person.start, race, None),
        ]
        if pd.notna(person.death):
            rows.append((person.id, person.death + np.timedelta64(23, "h"), death_code, None))
    for row in diagnoses.itertuples():
        spelling = choose_option(
            rng,
            (f"{row.vocabulary}/{row.code}", None),
            (f"DIAGNOSIS//ICD//{row.vocabulary[3:-2]}//{row.code.replace('.', '')}", None),
            (f"DIAGNOSIS//{row.code}", row.vocabulary),
            (row.code, row.vocabulary),
        )
        rows.append((row.id, row.date, *spelling))
    id_key = choose_option(rng, "subject_id", "patient_id")
    events = pd.DataFrame(rows, columns=[id_key, "time", "code", "vocabulary_id"])
    (directory / "data").mkdir()
    for shard, shard_events in events.groupby(rng.integers(0, 3, len(events))):
        shard_events.to_parquet(directory / "data" / f"{shard}.parquet", index=False)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("write_database", "read_database"),
    [(write_random_omop, read_omop), (write_random_meds, read_meds)],
)
def test_random_spellings_give_the_same_cohort(tmp_path, seed, write_database, read_database):
    rng = np.random.default_rng(seed)
    people, diagnoses = draw_cohort(rng)
    write_database(rng, tmp_path, people, diagnoses)
    cohort = read_database(tmp_path, **RULE)

    assert cohort.source.dropped_counts["people with a masked age (over 130)"] == MASKED_COUNT
    expected = people[MASKED_COUNT:].sort_values("id", key=lambda ids: ids.astype(str))
    assert cohort.people["id"].tolist() == expected["id"].astype(str).tolist()
    for key in ("sex", "race"):
        assert cohort.people[key].tolist() == expected[key].tolist()
    assert cohort.people["died"].tolist() == expected["death"].notna().tolist()
    for key, dates in expected.assign(recruitment=RECRUITMENT).items():
        if key in ("start", "recruitment", "end"):
            ages = (dates - expected["birth"]).dt.days / 365.25
            np.testing.assert_allclose(cohort.column(f"{key}_age"), ages)

    rows = diagnoses.merge(expected, on="id")
    days = (rows["date"].clip(upper=rows["end"]) - rows["birth"]).dt.days
    codes = rows["code"].str.replace(".", "")
    events, labels = cohort.records.first_records, cohort.records.codes
    assert {
        (cohort.people["id"][person], labels[kind].vocabulary, labels[kind].text, round(days))
        for person, kind, days in zip(events.person, events.kind, events.age * 365.25, strict=True)
    } == set(zip(rows["id"].astype(str), rows["vocabulary"], codes, days, strict=True))
