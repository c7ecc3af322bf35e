"""Censoring at the end of each source of records, and loss to follow-up."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from riskbench import Study, Window, evaluate, fit, protocols, risk_set, splits
from riskbench.cli import main
from riskbench.cohorts.tables.cohort import from_tables, read_tables
from riskbench.cohorts.tables.saving import save_tables
from riskbench.cohorts.ukb import read_ukb
from riskbench.core.errors import UserError
from riskbench.core.notes import Note
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper
from riskbench.models.cox import Cox
from tests.cohorts.ukb.exports import CENSOR, compute_age, write_export

VISIT, REGISTRY_END, HOSPITAL_END = "2008-06-12", "2016-12-31", CENSOR["england"]
STATED = {"cancer": REGISTRY_END}
ENDPOINTS = pd.DataFrame({"endpoint": ["Colon", "MI"], "code": ["C18", "I21"]})
PEOPLE = [
    {"p40005_i0": REGISTRY_END, "p40006_i0": "C187"},
    {"p40005_i0": "2017-03-01", "p40006_i0": "C187"},  # in the incomplete months
    {"p41270": "C189", "p41280_a0": "2019-01-01"},
    {"p40000_i0": "2020-01-01", "p40001_i0": "C189"},
    {"p40000_i0": "2012-01-01", "p40001_i0": "J189"},
    {"p41270": "I219", "p41280_a0": "2021-01-01"},
]
# Each person's status (0 censored, 1 event, 2 competing death) and exit date.
COLON_OUTCOMES = [(1, REGISTRY_END), *[(0, REGISTRY_END)] * 3, (2, "2012-01-01"), (0, REGISTRY_END)]
MI_OUTCOMES = [*[(0, HOSPITAL_END)] * 3, (2, "2020-01-01"), (2, "2012-01-01"), (1, "2021-01-01")]


@pytest.fixture
def read_export(tmp_path):
    def write_and_read(people, without=(), censor=CENSOR, **settings):
        path = write_export(tmp_path / "export.csv", *people, without=without)
        ENDPOINTS.to_csv(tmp_path / "endpoints.csv", index=False)
        return read_ukb(path, censor, endpoints=tmp_path / "endpoints.csv", **settings)

    return write_and_read


def get_endpoint(cohort, name):
    return next(endpoint for endpoint in cohort.endpoints if endpoint.name == name)


def assert_outcomes(cohort, name, expected):
    at_risk = risk_set(cohort, get_endpoint(cohort, name), Window(0, 10), truncate=False)
    assert list(at_risk.status) == [status for status, _ in expected]
    expected_times = [compute_age(day) - compute_age(VISIT) for _, day in expected]
    np.testing.assert_allclose(at_risk.time, expected_times, atol=1e-8)


def get_public_notes(cohort):
    return " ".join(note.public_text for note in cohort.source.notes if isinstance(note, Note))


def draw_dates(count, first, last, seed=0):
    days = pd.date_range(first, last).strftime("%Y-%m-%d")
    return np.random.default_rng(seed).choice(days, count).tolist()


def make_registrations(days, **fields):
    return [{"p40005_i0": day, "p40006_i0": "C187", **fields} for day in days]


def simulate_participants(person_count):
    """Return people with a hazard of 0.05 a year for each endpoint. The registry ends early."""
    years = np.random.default_rng(1).exponential(20, (person_count, 2))
    dates = np.datetime64(VISIT) + np.ceil(years * 365.25).astype("timedelta64[D]")
    return [
        {
            **({"p40005_i0": colon, "p40006_i0": "C187"} if colon <= REGISTRY_END else {}),
            **({"p41270": "I219", "p41280_a0": mi} if mi <= HOSPITAL_END else {}),
            **{"p31": index % 2, "p34": 1945 + index % 11},
        }
        for index, (colon, mi) in enumerate(dates.astype(str).tolist())
    ]


@pytest.mark.parametrize("sources", [None, ["hospital", "cancer"]])
def test_registry_end_censors_only_cancer_endpoints(read_export, sources):
    cohort = read_export(PEOPLE, sources=sources, source_ends=STATED)
    assert_outcomes(cohort, "Colon", COLON_OUTCOMES)
    assert_outcomes(cohort, "MI", MI_OUTCOMES)
    assert "England, follow-up for cancer endpoints is censored on 2016-12-31" in get_public_notes(
        cohort
    )
    late = risk_set(cohort, get_endpoint(cohort, "Colon"), Window(9, 10))
    assert (late.exclusion_counts["not observed"], late.exclusion_counts["dead"]) == (5, 1)


@pytest.mark.parametrize("sources", [["cancer"], ["cancer", "death"]])
def test_registry_end_censors_everything_without_hospital_records(read_export, sources):
    cohort = read_export(PEOPLE, sources=sources, source_ends=STATED)
    assert_outcomes(cohort, "Colon", COLON_OUTCOMES)
    assert cohort.column("end_age").max() == compute_age(REGISTRY_END)


def test_each_nation_and_source_has_its_own_end(read_export):
    people = [PEOPLE[1] | {"p54_i0": centre} for centre in ("Leeds", "Glasgow", "Cardiff")]
    ends = {"cancer": {"wales": REGISTRY_END, "england": "2024-01-31"}}
    cohort = read_export(people, source_ends=ends | {"death": {"scotland": "2021-10-31"}})
    assert_outcomes(cohort, "Colon", [(1, "2017-03-01"), (1, "2017-03-01"), (0, REGISTRY_END)])
    assert_outcomes(cohort, "MI", [(0, HOSPITAL_END), (0, "2021-10-31"), (0, CENSOR["wales"])])


def test_training_set_has_source_ends_and_history_does_not(read_export):
    cohort = read_export(PEOPLE, source_ends=STATED)
    train = cohort.select_training_set(np.array([5, 4, 3]))
    assert_outcomes(train, "Colon", COLON_OUTCOMES[:2:-1])
    expected = [compute_age(day) for _, day in COLON_OUTCOMES[:2:-1]]
    assert list(train.compute_common_end_ages()) == expected
    mi_only = replace(train, endpoints=(get_endpoint(train, "MI"),))
    assert list(mi_only.compute_common_end_ages()) == list(train.column("end_age"))
    pd.testing.assert_frame_equal(cohort.history(9).people, read_export(PEOPLE).history(9).people)
    with pytest.raises(UserError, match="may not include 'cancer_registry_end_age'"):
        read_export(PEOPLE, source_ends=STATED, covariates=["cancer_*"])


def test_saved_tables_keep_source_ends(read_export, tmp_path):
    cohort = read_export(PEOPLE, source_ends=STATED)
    save_tables(cohort, tmp_path / "saved")
    restored = read_tables(tmp_path / "saved")
    pd.testing.assert_frame_equal(restored.people, cohort.people)
    assert_outcomes(restored, "Colon", COLON_OUTCOMES)
    assert_outcomes(restored, "MI", MI_OUTCOMES)
    (tmp_path / "other.csv").write_text("endpoint,code,vocabulary\nBowel,C18-C20,ICD10\n")
    redefined = read_tables(tmp_path / "saved", endpoints=tmp_path / "other.csv")
    assert_outcomes(redefined, "Bowel", COLON_OUTCOMES)


def test_tables_give_any_endpoint_its_own_end(tmp_path):
    people = pd.DataFrame({"id": [1, 2, 3], "Source_End_Age_MI": [55, None, 70]})
    people = people.assign(sex="F", recruitment_age=50, end_age=60, died=True)
    diagnoses = pd.DataFrame({"id": [1, 2, 1], "code": ["I21", "I21", "C18"], "age": 57})
    cohort = from_tables(people, diagnoses, ENDPOINTS)
    save_tables(cohort, tmp_path / "saved")
    for candidate in (cohort, read_tables(tmp_path / "saved")):
        mi, colon = (
            risk_set(candidate, get_endpoint(candidate, name), Window(0, 10))
            for name in ("MI", "Colon")
        )
        assert (list(mi.status), list(mi.time)) == ([0, 1, 2], [5, 7, 10])
        assert list(colon.status) == [1, 2, 2]
    with pytest.raises(UserError, match=r"'source_end_age_mi' needs ages.*'2016-12-31'"):
        from_tables(people.assign(Source_End_Age_MI=REGISTRY_END), diagnoses, ENDPOINTS)
    with pytest.raises(UserError, match="Give ages in 'source_end_age_colon'"):
        from_tables(people.assign(source_end_date_colon=REGISTRY_END), diagnoses, ENDPOINTS)
    with pytest.raises(UserError, match="'source_end_age_colom' names no endpoint"):
        from_tables(people.assign(source_end_age_colom=55), diagnoses, ENDPOINTS)
    with pytest.raises(UserError, match="needs a vocabulary to identify neoplasms"):
        from_tables(people.assign(cancer_registry_end_age=55), diagnoses)


@pytest.mark.parametrize(("count", "late_count"), [(40, 0), (600, 0), (600, 12)])
def test_unstated_registry_end_is_estimated(read_export, count, late_count):
    """People who move to another nation have records after their own registry's end."""
    days = draw_dates(count, VISIT, REGISTRY_END) + draw_dates(late_count, "2018", HOSPITAL_END)
    cohort = read_export([{}, *make_registrations(days)], sources=["cancer"])
    last_date = max(days[:count])
    assert 0 <= cohort.column("end_age").max() - compute_age(last_date) < 0.1
    assert "estimated" in get_public_notes(cohort)


@pytest.mark.parametrize(
    ("date_key", "sources"), [("p40000_i0", None), ("p131298", ["first_occurrences"])]
)
def test_unstated_ends_of_other_sources_are_estimated(read_export, date_key, sources):
    people = [{date_key: day} for day in draw_dates(300, VISIT, REGISTRY_END)]
    cohort = read_export([{}] * 400 + people, sources=sources)
    assert cohort.column("end_age").max() == compute_age(REGISTRY_END)


@pytest.mark.parametrize("count", [6, 15, 60, 400])
def test_complete_sources_are_not_truncated(read_export, count):
    people = [
        person
        for seed, (centre, last) in enumerate(
            zip((11010, 11004, 11003), CENSOR.values(), strict=True)
        )
        for person in make_registrations(draw_dates(count, VISIT, last, seed), p54_i0=centre)
    ]
    cohort = read_export(people, sources=["cancer"])
    assert set(cohort.people["end_age"]) == set(map(compute_age, CENSOR.values()))


def test_stated_end_long_after_last_record_is_rejected(read_export):
    people = make_registrations(["2016-09-30"] * 1000, p41280_a0="2016-09-30")
    with pytest.raises(UserError, match="last hospital record is dated 2016-09-30"):
        read_export(people)
    with pytest.raises(UserError, match=r"Set cohort\.source_ends\.cancer\.england"):
        read_export(people, sources=["cancer"], source_ends={"cancer": "2020-12-31"})
    assert len(read_export(people, censor="2016-10-31")) == 1000


@pytest.mark.parametrize(
    ("source_ends", "message"),
    [
        ("2016-12-31", "must map sources to dates"),
        ({"registry": "2016-12-31"}, "must be one of death, cancer, first_occurrences"),
        ({"cancer": 2016}, r"cohort\.source_ends\.cancer needs dates"),
        ({"cancer": "2006-12-31"}, r"cohort\.source_ends\.cancer .* before the recruitment"),
    ],
)
def test_invalid_source_ends_are_rejected(read_export, source_ends, message):
    with pytest.raises(UserError, match=message):
        read_export(PEOPLE, source_ends=source_ends)


@pytest.mark.parametrize("model_class", [Cox, pytest.param(Aladynoulli, marks=pytest.mark.slow)])
def test_models_are_not_fitted_on_time_after_the_registry_ends(read_export, model_class):
    people = simulate_participants(1500)
    study = Study([protocols.recruitment([8])], splits.KFold(2))

    def compute_mean_risks(**settings):
        results = evaluate(read_export(people, **settings), {"model": model_class()}, study)
        return results.metrics.query("metric == 'mean_risk'")["value"].tolist()

    colon_risk, mi_risk = compute_mean_risks(source_ends=STATED)
    assert colon_risk == pytest.approx(compute_mean_risks(censor=REGISTRY_END)[0], abs=0.003)
    assert mi_risk == pytest.approx(1 - np.exp(-0.05 * 8), abs=0.025)


def test_source_ends_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_export(tmp_path / "export.csv", *PEOPLE)
    command = ["inspect", "cohort=ukb", "cohort.path=export.csv", "models=[cox]"]
    command += [f"cohort.censor={HOSPITAL_END}", f"cohort.source_ends.cancer={REGISTRY_END}"]
    assert main([*command, "cohort.source_ends.death.england=2022-11-30"]) == 0
    assert {f"{REGISTRY_END},", "2022-11-30,"} < set(capsys.readouterr().out.split())


def test_death_reported_by_a_relative_is_a_competing_event(read_export):
    lost = {"p191": "2012-01-01"}
    cohort = read_export(
        [
            lost | {"p190": 1},
            lost | {"p190": "Death reported to UK Biobank by a relative"},
            lost | {"p190": 1, "p40000_i0": "2012-02-01", "p40001_i0": "I219"},
            lost | {"p190": 3},
            {"p190": 3},
            {"p40001_i0": "I219"},
        ]
    )
    expected = [(2, "2012-01-01"), (2, "2012-01-01"), (1, "2012-02-01"), (0, "2012-01-01")]
    assert_outcomes(cohort, "MI", expected)
    assert cohort.source.dropped_counts["people who died or were lost on an unknown date"] == 2
    assert "This applies to some participants" in get_public_notes(cohort)
    with pytest.raises(UserError, match=r"has field 190 .* but not field 191"):
        read_export([{"p190": 3}], without=["p191"])


def test_report_states_that_loss_to_follow_up_is_stale(read_export):
    assert "May 2017" in get_public_notes(read_export([{"p191": "2016-01-01"}]))
    assert "May 2017" not in get_public_notes(read_export([{"p191": "2021-01-01"}]))
    assert "May 2017" not in get_public_notes(read_export([{}], censor="2016-12-31"))
    assert "not censored" in get_public_notes(read_export([{}], without=["p191"]))


def test_version_2_polygenic_scores_are_read(read_export):
    cohort = read_export([{"p21150": 0.1, "p21151": 0.2, "p21152": 0.3}])
    assert [cohort.column(f"prs_{name}")[0] for name in ("rhr", "tch", "ttg")] == [0.1, 0.2, 0.3]


def test_published_recipe_omits_version_2_scores_unless_named(read_export):
    scores = np.random.default_rng(0).normal(size=(100, 3))
    people = [
        person | dict(zip(("p26227", "p21150", "p21151"), row, strict=True))
        for person, row in zip(simulate_participants(100), scores, strict=True)
    ]
    model = AladynoulliPaper(signatures=2, covariates=["prs_*", "prs_tch"], epochs=1)
    fit(model, read_export(people))
    assert [name for name, _ in model.layout.covariates.terms] == ["prs_cad", "prs_tch"]
