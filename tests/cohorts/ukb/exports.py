"""Test data for the UK Biobank reader: sample files, and builders of synthetic exports."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

SAMPLES = Path(__file__).parents[2] / "fixtures" / "ukb_samples"
CENSOR = {"england": "2023-03-31", "scotland": "2022-08-31", "wales": "2022-05-31"}
#: Born on 15 March 1950, and recruited in Leeds.
DEFAULT_PARTICIPANT = {
    **{"p31": 0, "p34": 1950, "p52": 3, "p53_i0": "2008-06-12", "p54_i0": 11010},
    **{"p191": "", "p40000_i0": "", "p41270": "I10", "p41280_a0": "2001-01-20"},
}


def read_sample(name="rap_table_exporter_raw.csv"):
    return pd.read_csv(SAMPLES / name, dtype=str, keep_default_na=False)


def write_export(path, *people, without=()):
    """Write a RAP export with ids 1, 2, ...: `DEFAULT_PARTICIPANT`, overridden by `people`."""
    rows = [
        {"eid": eid, **DEFAULT_PARTICIPANT, **overrides}
        for eid, overrides in enumerate(people, start=1)
    ]
    pd.DataFrame(rows, dtype=object).drop(columns=list(without)).to_csv(path, index=False)
    return path


def compute_age(day, birth_date="1950-03-15"):
    return (date.fromisoformat(day) - date.fromisoformat(birth_date)).days / 365.25


def get_event_ages(cohort, events):
    """Return `events` as {(id, name): age}."""
    ids = cohort.people["id"].to_numpy()[events.person]
    return {
        (eid, events.names[kind]): event_age
        for eid, kind, event_age in zip(ids, events.kind, events.age, strict=True)
    }


def assert_same_cohort(cohort, expected):
    pd.testing.assert_frame_equal(cohort.people, expected.people)
    assert cohort.baseline_columns == expected.baseline_columns
    for events in ("diagnoses", "onsets", "exclusions"):
        assert get_event_ages(cohort, getattr(cohort, events)) == get_event_ages(
            expected, getattr(expected, events)
        )


_ILLNESS_CODES = {
    **{"ASCVD": 1, "Stroke": 2, "Lung_Cancer": 3, "Colorectal_Cancer": 4, "Breast_Cancer": 5},
    **{"COPD": 6, "Diabetes": 9, "Parkinsons": 11, "Depression": 12, "Prostate_Cancer": 13},
}
_ETHNICITIES = {"white": 1001, "black": 4002, "chinese": 5}


def write_tables_and_export(cohort, directory):
    """Write a simulated cohort with calendar dates to `directory`/tables and `directory`/ukb.

    Each PheCode gets a synthetic ICD-10 code, which `directory`/map.csv maps back.
    """
    rng, simulated_people = np.random.default_rng(0), cohort.people
    person_count = len(simulated_people)

    def add_years(start, years):
        return start + np.round(np.asarray(years, float) * 365.25).astype("timedelta64[D]")

    approximate_birth = add_years(
        np.datetime64("2007-01-01"),
        3 * rng.random(person_count) - simulated_people["recruitment_age"],
    )
    month = approximate_birth.astype("datetime64[M]")
    born = month.astype("datetime64[D]") + np.timedelta64(14, "D")
    visit = add_years(born, simulated_people["recruitment_age"])
    last = add_years(born, simulated_people["end_age"])
    nation = rng.choice(3, person_count, p=[0.8, 0.1, 0.1])
    end = np.minimum(last, np.array(list(CENSOR.values()), "datetime64[D]")[nation])
    died, male = simulated_people["died"].to_numpy(), cohort.is_male
    no_date = np.datetime64("NaT", "D")
    family_columns = {
        name.lower(): name for name in simulated_people if name.startswith("family_history_")
    }
    family_history = {
        name: simulated_people[family_columns[f"family_history_{name.lower()}"]]
        for name in _ILLNESS_CODES
    }
    measurements = {
        "bmi": (21001, simulated_people["bmi"]),
        "total_chol_mmoll": (30690, simulated_people["total_chol_mgdl"] / 38.67),
        "hdl_mmoll": (30760, simulated_people["hdl_mgdl"] / 38.67),
        "creatinine_umoll": (30700, 7000 / simulated_people["egfr"]),
        "age_menarche": (2714, simulated_people["age_menarche"]),
    }
    scores = {"prs_cad": 26227, "prs_t2d": 26285, "prs_af": 26212}
    ethnicity = simulated_people["race"].map(_ETHNICITIES).fillna(6).astype(int)
    eid = 1_000_000 + np.arange(person_count)

    people = pd.DataFrame(
        {
            "id": eid,
            "sex": simulated_people["sex"],
            "birth_date": born,
            "recruitment_date": visit,
            "start_date": np.array(["1997", "1996-04", "1998"], "datetime64[D]")[nation],
            "end_date": end,
            "death_date": np.where(died & (last == end), end, no_date),
            "race": simulated_people["race"].where(ethnicity != 6, "other"),
            **{name: cells for name, (_, cells) in measurements.items()},
            **simulated_people[[*scores, "pc_1", "pc_2", "sbp_mmhg", "age_first_birth"]],
            **simulated_people[["smoker", "diabetes", "statin", "bp_treated"]],
            **{f"family_history_{name}": cells for name, cells in family_history.items()},
            "family_history_Atrial_Fib": family_history["ASCVD"],
            "family_history_Heart_Failure": family_history["ASCVD"],
            "family_history_Hard_ASCVD": np.maximum(
                family_history["ASCVD"], family_history["Stroke"]
            ),
            "family_history_Invasive_Breast_Cancer": family_history["Breast_Cancer"],
            "family_history_All_Cancers": np.max(
                [family_history[k] for k in family_history if "Cancer" in k], axis=0
            ),
            "n_relatives": family_history["Breast_Cancer"].where(~male),
        }
    )
    simulated_diagnoses = cohort.diagnoses
    phecodes = np.array(simulated_diagnoses.names)
    synthetic_codes = np.array([f"B{index:03}" for index in range(len(phecodes))])
    day = add_years(born[simulated_diagnoses.person], simulated_diagnoses.age)
    diagnoses = pd.DataFrame(
        {
            "id": eid[simulated_diagnoses.person],
            "code": phecodes[simulated_diagnoses.kind],
            "date": day,
        }
    )

    def join_selections(selections, none_code):
        rows = pd.DataFrame(selections).to_dict("records")
        return pd.Series(["|".join(str(k) for k in row if row[k]) or none_code for row in rows])

    medicines = join_selections(
        {1: simulated_people["statin"], 2: simulated_people["bp_treated"]}, "-7"
    )
    first_birth = simulated_people["age_first_birth"]
    births = (rng.integers(1, 4, person_count) * (first_birth != 98)).where(first_birth.notna())
    export = pd.DataFrame(
        {
            "eid": eid,
            "p31": male.astype(int),
            "p34": month.astype(int) // 12 + 1970,
            "p52": month.astype(int) % 12 + 1,
            "p53_i0": visit,
            "p54_i0": np.array([11010, 11004, 11022])[nation],
            "p191": np.where(died, no_date, last),
            "p40000_i0": np.where(died, last, no_date),
            "p21000_i0": ethnicity,
            **{f"p{field}_i0": cells for field, cells in measurements.values()},
            **{f"p{field}": simulated_people[name] for name, field in scores.items()},
            **{f"p22009_a{k}": simulated_people[f"pc_{k}"] for k in (1, 2)},
            **{f"p4080_i0_a{k}": simulated_people["sbp_mmhg"] for k in (0, 1)},
            "p20116_i0": np.where(simulated_people["smoker"], 2, rng.integers(0, 2, person_count)),
            "p2443_i0": simulated_people["diabetes"],
            "p6177_i0": medicines.where(male),
            "p6153_i0": medicines.where(~male),
            "p20111_i0": join_selections(
                {code: family_history[name] for name, code in _ILLNESS_CODES.items()}, "-17|-27"
            ),
            "p2734_i0": births,
            "p2754_i0": first_birth.where(births > 1),
            "p3872_i0": first_birth.where(births == 1),
        }
    )
    rows = diagnoses.assign(
        code=synthetic_codes[simulated_diagnoses.kind], position=diagnoses.groupby("id").cumcount()
    )
    codes = rows.groupby("id")["code"].agg("|".join).rename("p41270")
    dates = rows.pivot(index="id", columns="position", values="date").add_prefix("p41280_a")
    endpoints = [
        (endpoint.name, code, endpoint.sex)
        for endpoint in cohort.endpoints
        for code in endpoint.codes
    ]
    tables = {
        "tables/people": people,
        "tables/diagnoses": diagnoses,
        "ukb/participants": export.join(codes, on="eid"),
        "ukb/dates": dates.rename_axis("eid").reset_index().sample(frac=1, random_state=0),
        "map": pd.DataFrame({"ICD10": synthetic_codes, "PheCode": phecodes}),
        "endpoints": pd.DataFrame(endpoints, columns=["endpoint", "code", "sex"]),
    }
    for name, table in tables.items():
        (directory / name).parent.mkdir(exist_ok=True)
        table.to_csv(directory / f"{name}.csv", index=False)
