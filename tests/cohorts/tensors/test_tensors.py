"""Reading cohorts from ALADYNOULLI's tensors."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from riskbench import Study, evaluate
from riskbench.cohorts.coding.phecodes import load_paper_diseases
from riskbench.cohorts.tables import read_tables
from riskbench.cohorts.tables.saving import save_tables
from riskbench.cohorts.tensors import onsets, read_tensors, torch_files
from riskbench.core.errors import UserError
from riskbench.data.eligibility import EVENT, risk_set
from riskbench.data.query import Window
from riskbench.design.protocols import recruitment, washout_months
from riskbench.models.cox import Cox
from tests.cohorts.ehr.databases import get_history, write_tables

YEAR_COUNT = 52


def simulate_tensors(n=60, diseases=4, prevalence=0.6):
    """Simulate `Y`, each variant of `E` and the tables. `year` is the onset index, or -1."""
    rng = np.random.default_rng(0)
    enrolled = rng.integers(10, 40, n)
    last = np.minimum(enrolled + rng.integers(0, 25, n), YEAR_COUNT - 1)
    year = np.maximum(enrolled[:, None] + rng.integers(-3, 8, (n, diseases)), 0)
    year[(year > last[:, None]) | (rng.random(year.shape) > prevalence)] = -1
    year[:, -1] = -1
    uncensored = np.where(year < 0, YEAR_COUNT - 1, year)
    corrected = np.minimum(uncensored, last[:, None])
    return SimpleNamespace(
        year=year,
        enrolled=enrolled,
        last=last,
        y=(year[:, :, None] == np.arange(YEAR_COUNT)).astype(np.float32),
        e={
            "E_matrix": uncensored,
            "E_matrix_corrected": corrected,
            "E_enrollment_full": np.minimum(corrected, enrolled[:, None]),
        },
        people=pd.DataFrame(
            {"eid": 100 + np.arange(n), "age": enrolled + 30, "sex": np.arange(n) % 2}
        ),
        censoring=pd.DataFrame({"max_censor": last + 30.4}),
    )


def save_tensors(directory, data, variant="E_matrix_corrected", **files):
    for name, content in {"Y_tensor": data.y, variant: data.e[variant], **files}.items():
        if isinstance(content, np.ndarray):
            content = torch.from_numpy(content)
        if isinstance(content, pd.DataFrame):
            write_tables(directory, **{name: content})
        else:
            torch.save(content, directory / f"{name}.pt")
    return write_tables(directory, covariates=data.people)


def get_expected_history(data):
    return {
        (str(100 + person_index), f"disease_{kind + 1}"): 30.5 + data.year[person_index, kind]
        for person_index, kind in np.argwhere(data.year >= 0)
    }


@pytest.mark.parametrize(
    ("variant", "censoring"),
    [("E_matrix_corrected", False), *((variant, True) for variant in simulate_tensors().e)],
)
def test_each_variant_of_e_gives_the_same_cohort(variant, censoring, tmp_path):
    data = simulate_tensors()
    extra = {"censor_info": data.censoring} if censoring else {}
    cohort = read_tensors(save_tensors(tmp_path, data, variant, **extra))
    assert get_history(cohort) == get_expected_history(data)
    assert cohort.column("end_age").tolist() == (data.last + 31).tolist()
    assert cohort.column("recruitment_age").tolist() == (data.enrolled + 31).tolist()
    assert set(cohort.column("start_age")) == {30}
    assert cohort.is_male.tolist() == (data.people["sex"] == 1).tolist()


@pytest.mark.parametrize(
    ("variant", "cause"),
    [("E_matrix", "has no censoring"), ("E_enrollment_full", "capped at enrolment")],
)
def test_e_variants_without_censoring_times_are_rejected(variant, cause, tmp_path):
    data = simulate_tensors()
    with pytest.raises(UserError, match=f"{variant}.pt.*{cause}.*max_censor"):
        read_tensors(save_tensors(tmp_path, data, variant))
    baseline_history = get_history(read_tensors(tmp_path, to_predict=True))
    assert len(baseline_history) == ((data.year >= 0) & (data.year <= data.enrolled[:, None])).sum()


def test_followed_to_end_accepts_uncensored_e(tmp_path):
    cohort = read_tensors(
        save_tensors(tmp_path, simulate_tensors(), "E_matrix"), followed_to_end=True
    )
    assert set(cohort.column("end_age")) == {82}


@pytest.mark.parametrize("fraction", [0, 0.3, 0.8])
@pytest.mark.parametrize("choice", ["seen", "scored"])
def test_history_and_outcome_years_are_disjoint(choice, fraction, tmp_path):
    data = simulate_tensors(200)
    data.people["age"] += fraction
    cohort = read_tensors(save_tensors(tmp_path, data), recruitment_year=choice)
    year = data.year[:, 0]
    assert (year == data.enrolled).any()
    for offset in range(3):
        first_scored = data.enrolled + offset + (choice == "seen")
        seen = np.isfinite(cohort.history(offset).diagnoses.ages_at("disease_1"))
        risk = risk_set(cohort, cohort.endpoints[0], Window(offset, offset + 1))
        cases = risk.rows[(risk.status == EVENT) & (risk.time <= 1)]
        assert seen.tolist() == ((year >= 0) & (year < first_scored)).tolist()
        assert cases.tolist() == np.flatnonzero(year == first_scored).tolist()


@pytest.mark.parametrize("protocol", [washout_months(months=[3]), recruitment(horizons=[1, 0.5])])
def test_fractional_years_are_rejected_even_from_saved_tables(protocol, tmp_path):
    cohort = read_tensors(save_tensors(tmp_path, simulate_tensors()))
    cohort.validate_time_resolution([*washout_months(months=[12]).tasks, *recruitment().tasks])
    save_tables(cohort, tmp_path / "tables")
    for candidate in (cohort, read_tables(tmp_path / "tables")):
        with pytest.raises(UserError, match="needs parts of a year"):
            evaluate(candidate, {"cox": Cox()}, Study([protocol]))


@pytest.mark.parametrize("cells", [50, 1000, 10**6])
@pytest.mark.parametrize("form", ["float", "bool", "from R", "a view"])
def test_memory_layouts_and_slice_sizes_give_the_same_history(form, cells, tmp_path, monkeypatch):
    for module in (torch_files, onsets):
        monkeypatch.setattr(module, "SLICE_CELLS", cells)
    data = simulate_tensors(20)
    y = {
        "float": data.y,
        "bool": data.y > 0,
        "from R": np.asfortranarray(data.y, float),
        "a view": torch.from_numpy(np.pad(data.y, 2, constant_values=1))[2:-2, 2:-2, 2:-2],
    }[form]
    save_tensors(tmp_path, data, Y_tensor=y, E_matrix_corrected=data.e["E_matrix_corrected"] * 1.0)
    expected = {key: age for key, age in get_expected_history(data).items() if int(key[0]) >= 103}
    assert get_history(read_tensors(tmp_path, rows=[3, 99])) == expected


def test_paper_diseases_and_genetic_columns(tmp_path):
    data = simulate_tensors(diseases=348, prevalence=0.3)
    sexes = np.array(["female", "male"])[data.people["sex"]]
    is_sex_mismatch = ~load_paper_diseases()["sex"].eq("both").to_numpy() & (
        load_paper_diseases()["sex"].to_numpy() != sexes[:, None]
    )
    data.y[is_sex_mismatch] = 0
    data.e["E_matrix_corrected"] = np.where(
        is_sex_mismatch, data.last[:, None], data.e["E_matrix_corrected"]
    )
    g = np.random.default_rng(0).normal(size=(60, 47))
    g[:, 36] = data.people["sex"]
    cohort = read_tensors(save_tensors(tmp_path, data, G_matrix=g))
    assert len(cohort.endpoints) == 28
    assert cohort.diagnoses.ages_at("008.5")[data.year[:, 0] >= 0].min() < 82
    assert len(cohort.baseline_columns) == 46
    for name, index in {"prs_aam": 0, "prs_cad": 11, "prs_vte": 35, "pc_1": 37}.items():
        assert cohort.column(name).tolist() == g[:, index].tolist()

    data.people["sex"] = np.sort(data.people["sex"])
    with pytest.raises(UserError, match="sex other than the one in G"):
        read_tensors(save_tensors(tmp_path, data))
    with pytest.raises(UserError, match="sex-specific diagnoses are in the other sex"):
        read_tensors(save_tensors(tmp_path, data, G_matrix=g[:, :36].copy()))


def test_deaths_custom_codes_and_age_axis_limits(tmp_path):
    data = simulate_tensors(4)
    data.people = data.people.assign(died=["yes", "yes", "", ""], max_censor=[75, 85, 75, 31])
    write_tables(tmp_path, codes=["phecode", "8.5", "250.2", "401.1", "411.2"])
    cohort = read_tensors(save_tensors(tmp_path, data, "E_matrix"), codes="codes.csv")
    assert cohort.column("end_age").tolist() == [76, 82, 76]
    assert cohort.people["died"].tolist() == [True, False, False]
    assert (
        cohort.source.dropped_counts["people whose years in the tensors end before recruitment"]
        == 1
    )
    assert set(cohort.diagnoses.names) <= {"008.5", "250.2", "401.1"}
    assert "max_censor" not in cohort.people


def test_stated_deaths_are_used_or_rejected(tmp_path):
    data = simulate_tensors(4)
    data.people["death_date"] = ["2000-01-31", "", "", ""]
    with pytest.raises(UserError, match="column 'death_date': 1 row"):
        read_tensors(save_tensors(tmp_path, data))
    write_tables(tmp_path, censor_info=data.censoring.assign(died=[1, 0, 0, 0]))
    assert read_tensors(tmp_path).people["died"].tolist() == [True, False, False, False]
    write_tables(tmp_path, covariates=data.people.assign(died=[1, 1, 0, 0]))
    with pytest.raises(UserError, match=r"censor_info\.csv, column 'died': 1 row"):
        read_tensors(tmp_path)
    # A death at the age of 100 is after follow-up.
    people = data.people.assign(birth_date="1900-01-01")
    write_tables(tmp_path, covariates=people, censor_info=data.censoring)
    assert not read_tensors(tmp_path).people["died"].any()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("Y_tensor", lambda d: d.y * 0.01, "only 0 and 1"),
        ("Y_tensor", lambda d: d.y[0], "should be people x diseases x years"),
        ("Y_tensor", lambda d: d.y.transpose(0, 2, 1), "Y must be people x diseases x years"),
        ("Y_tensor", lambda d: d.y[::-1].copy(), "disagrees with Y_tensor.pt"),
        ("Y_tensor", lambda d: {"Y": torch.tensor(d.y)}, "holds a dict"),
        ("Y_tensor", lambda d: torch.tensor(d.y).to_sparse(), "holds a sparse tensor"),
        ("Y_tensor", lambda d: torch.tensor(d.y).bfloat16(), "bfloat16"),
        ("Y_tensor", lambda d: [d.y], "could run code"),
        ("E_matrix_corrected", lambda d: d.e["E_matrix"] + 30, "not ages"),
        ("E_matrix_corrected", lambda d: np.minimum(d.e["E_matrix"] + 1, 51), "counted from 0"),
        ("G_matrix", lambda d: np.zeros((59, 36)), "has 59 rows"),
        ("people", lambda d: d.people[1:], "has 59 rows"),
        ("people", lambda d: d.people.drop(columns="age"), "no column 'recruitment_age'"),
        ("people", lambda d: d.people.assign(sex=d.people["sex"] + 1), "cohort.female"),
        ("censor_info", lambda d: d.censoring[::-1], "other than the last in"),
        ("censor_info", lambda d: d.censoring.assign(max_censor=None, n=1), "info.csv.*no value"),
        ("censor_info", lambda d: d.censoring.assign(eid=7), "an id other than"),
    ],
)
def test_invalid_files_raise_user_error(name, change, message, tmp_path):
    data = simulate_tensors()
    with pytest.raises(UserError, match=message):
        read_tensors(save_tensors(tmp_path, data, **{name: change(data)}))


def test_truncated_file_is_rejected(tmp_path):
    path = save_tensors(tmp_path, simulate_tensors()) / "Y_tensor.pt"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match="is truncated"):
        read_tensors(tmp_path)
