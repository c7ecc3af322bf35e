"""Lookup and validation of precomputed risks by `External`."""

import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from riskbench import Context, Query, UserError, Window, evaluate
from riskbench.cli import main
from riskbench.cohorts.tables import from_tables, read_tables
from riskbench.models.external import External

PEOPLE = pd.DataFrame(
    {"id": ["01", "02", "03"], "sex": "female", "recruitment_age": 50, "end_age": 65, "died": 0}
)
DIAGNOSES = pd.DataFrame({"id": ["01", "02"], "code": ["Gout", "Heart_Failure"], "age": 55})
COHORT = from_tables(PEOPLE, DIAGNOSES)
HEADER = "id,endpoint,horizon,risk\n"
TWO_MODELS = "id,endpoint,horizon,risk,model\n01,Gout,10,0.1,Delphi\n01,Gout,10,0.2,QRISK 3\n"
TEN_YEARS = Query(0, Window(0, 10))


@pytest.fixture
def make_external(tmp_path):
    def build_model(text, **settings):
        (tmp_path / "risks.csv").write_text(text, encoding="utf-8")
        return External(tmp_path / "risks.csv", **settings)

    return build_model


def fit_model(model):
    model.check(COHORT)
    model.check_people(COHORT.history())
    model.fit(COHORT.select_training_set(np.arange(0)), Context((TEN_YEARS,)))
    return model


def predict_gout(model, cutoff=0, window=TEN_YEARS.window):
    return model.predict(COHORT.history(cutoff), [window])[:, 0, 0]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "03,Gout,10,0.25\n01,Gout,10,0.5\n",
        "\ufeffRisks\r\nID;Risk;Endpoint;Horizon\r\n01;0,5;gout;10,0\r\n\r\n03;0,25; GOUT;10\r\n",
        "id,endpoint,horizon,risk,landmark,model\n01,Gout,10,5e-1,,a\n03,Gout,10,.25,0,a\n",
    ],
)
def test_risks_are_looked_up_by_id(make_external, text):
    model = fit_model(make_external(text))
    assert_array_equal(predict_gout(model), [0.5, np.nan, 0.25])
    [(reason, people)] = model.shortfalls(COHORT.history()).items()
    assert (reason, list(people)) == ("no prediction: no row in risks.csv", [False, True, False])


def test_queries_without_matching_rows_are_declined(make_external):
    rows = "01,Gout,10,0.5,0\n01,Gout,1,0.1,2\n02,Gout,1,NA,2\n01,Gout,0.0833,0.01,0\n"
    model = fit_model(make_external("id,endpoint,horizon,risk,landmark\n" + rows))
    assert_array_equal(predict_gout(model, 2, Window(0, 1)), [0.1, np.nan, np.nan])
    assert predict_gout(model, 0, Window(0, 1 / 12))[0] == 0.01
    gout_endpoint, absent_endpoint = COHORT.endpoints
    assert model.declines(gout_endpoint, TEN_YEARS) is None
    assert model.declines(absent_endpoint, TEN_YEARS) == (
        "risks.csv has no risk of Heart_Failure for horizon 10 at landmark 0"
    )
    # The last is the year after landmark 2, but from a history that ends sooner.
    for cutoff, window in [(0, Window(0, 1)), (0, Window(1, 10)), (1, Window(1, 2))]:
        assert model.declines(gout_endpoint, Query(cutoff, window))
        assert np.isnan(predict_gout(model, cutoff, window)).all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("01,Gout,10,0.1\n09,Gout,10,0.1", "1 of its 2 are not.*'09'.*ignore_unknown_ids=true"),
        ("1,Gout,10,0.1", "None of the ids.*like '1', and the cohort's like '01'"),
        ("01,Gout,10,0.1\n01,gout,10.0,0.2", "1 row with a duplicate prediction, such as '01'"),
        ("01,Gout,10,0.4\n02,Gout,10,12.5", r"1 row with a risk above 1.*\(id 02\).*by 100"),
        ("01,Gout,10,0.4%", "1 row with a percentage.*divide percentages by 100"),
        ("01,Gout,10,-1", "a negative risk"),
        ("01,Gout,10,high", "other than a finite number"),
        ("01,Gout,10,", "has no risks"),
        ("", "has no risks"),
        ("01,Gout,,0.1", "1 row with no horizon"),
        (",Gout,10,0.1", "1 row with no id"),
        ("01,Gout,0,0.1", "a horizon that is not positive"),
        ("01,Gout,10,0.1\n01,HF,10,0.1", "cohort lacks: HF.*cohort's are: Gout, Heart_Failure"),
        ("01,Gout,3650,0.1", "It has horizon 3650 at landmark 0; the run asks for horizon 10 at"),
    ],
)
def test_invalid_file_raises_specific_error(make_external, rows, message):
    with pytest.raises(UserError, match=message):
        fit_model(make_external(HEADER + rows + "\n"))


def test_ignore_settings_require_at_least_one_match(make_external):
    ignore_settings = {"ignore_unknown_ids": True, "ignore_unknown_endpoints": True}
    model = make_external(
        HEADER + "01,Gout,10,0.1\n09,Gout,10,0.2\n02,HF,10,0.3\n", **ignore_settings
    )
    assert_array_equal(predict_gout(fit_model(model)), [0.1, np.nan, np.nan])
    with pytest.raises(UserError, match="None of the ids"):
        fit_model(make_external(HEADER + "09,Gout,10,0.2\n", **ignore_settings))
    with pytest.raises(UserError, match="cohort lacks: HF"):
        fit_model(make_external(HEADER + "01,HF,10,0.2\n", **ignore_settings))


def test_ambiguous_endpoint_name_is_rejected(make_external):
    cohort = from_tables(PEOPLE, DIAGNOSES.assign(code=["G30", "g30"]))
    with pytest.raises(UserError, match="could be any of the cohort's endpoints G30, g30"):
        make_external(HEADER + "01,G30,10,0.1\n").check(cohort.get_layout())


def test_unknown_model_error_lists_available_models(make_external):
    with pytest.raises(UserError, match=r"no model 'x'\. Its models are: Delphi, QRISK 3"):
        make_external(TWO_MODELS, model="x")


def test_suggested_overrides_score_two_models(tmp_path, capsys):
    PEOPLE.to_csv(tmp_path / "people.csv", index=False)
    DIAGNOSES.to_csv(tmp_path / "diagnoses.csv", index=False)
    (tmp_path / "risks.csv").write_text(TWO_MODELS)
    command = [
        *("run", "cohort=tables", f"cohort.path={tmp_path}", f"hydra.run.dir={tmp_path / 'run'}"),
        *("split.folds=2", "models=[external]", f"models.external.path={tmp_path / 'risks.csv'}"),
    ]
    assert main(command) == 2
    message = capsys.readouterr().err
    assert "several models: Delphi, QRISK 3" in message
    overrides = [word.removesuffix(".") for word in shlex.split(message) if "=" in word]
    assert main([*command, *overrides]) == 0
    for name, risk in {"external": 0.1, "qrisk_3": 0.2}.items():
        saved = pd.read_parquet(tmp_path / "run/predictions" / name / "recruitment_10y.parquet")
        assert list(saved["risk"].dropna()) == [risk]


@pytest.mark.parametrize(
    ("rows", "expected_signs"),
    [
        ("01,Gout,10,0.97\n02,Gout,10,0.93\n03,Gout,10,", ["median risk exceeds 0.9"]),
        ("01,Gout,10,0.4\n01,Gout,1,0.8\n02,Gout,10,0.5", ["decreases as the horizon increases"]),
        ("01,Gout,10,0.8\n01,Gout,1,0.4\n02,Gout,10,0.7\n02,Gout,1,0.7", []),
    ],
)
def test_survival_probabilities_are_questioned_without_outcomes(
    make_external, rows, expected_signs
):
    notes = []
    make_external(HEADER + rows).fit(COHORT.get_layout(), Context((TEN_YEARS,), note=notes.append))
    questions = [note.public_text for note in notes if "survival probabilities" in note]
    assert len(questions) == len(expected_signs)
    assert all(sign in text for sign, text in zip(expected_signs, questions, strict=True))


def write_cohort(directory, base_rate):
    """Write 600 people with 10 years of follow-up. Return their true risks as predictions."""
    rng = np.random.default_rng(0)
    rate = base_rate * np.exp(rng.normal(size=600))
    people = pd.DataFrame({"id": np.arange(600) + 7_000_000, "sex": "female", "died": 0})
    people = people.assign(recruitment_age=rng.uniform(40, 60, 600))
    people.assign(end_age=people["recruitment_age"] + 11).to_csv(
        directory / "people.csv", index=False
    )
    years = rng.exponential(1 / rate)
    diagnoses = people[["id"]].assign(code="Gout", age=people["recruitment_age"] + years)
    diagnoses[years < 11].to_csv(directory / "diagnoses.csv", index=False)
    return people[["id"]].assign(endpoint="Gout", horizon=10, risk=-np.expm1(-10 * rate))


def test_survival_probabilities_are_questioned_in_terminal_and_report(tmp_path, capsys):
    # Half of the people have an event, so only discrimination reveals the inversion.
    risks = write_cohort(tmp_path, 0.07)
    risks.assign(risk=1 - risks["risk"]).to_csv(tmp_path / "risks.csv", index=False)
    command = [
        *("run", "cohort=tables", f"cohort.path={tmp_path}", f"hydra.run.dir={tmp_path / 'run'}"),
        *(
            "experiment=quick",
            "models=[external]",
            f"models.external.path={tmp_path / 'risks.csv'}",
        ),
    ]
    assert main([*command, "cache.dir=null"]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "run/report/index.html").read_text("utf-8")):
        assert "significantly below 0.5" in " ".join(text.split())
        assert "survival probabilities" in " ".join(text.split())


@pytest.mark.parametrize(
    ("base_rate", "transform", "note_count"),
    [
        (0.02, lambda risk: risk, 0),
        (0.2, lambda risk: risk, 0),
        (0.02, lambda risk: risk.to_numpy()[::-1], 0),
        (0.02, lambda risk: 1 - risk.to_numpy()[::-1], 1),
        (0.02, lambda risk: 1 - risk, 2),
    ],
)
def test_only_inverted_risks_are_questioned(tmp_path, base_rate, transform, note_count):
    risks = write_cohort(tmp_path, base_rate)
    risks.assign(risk=transform(risks["risk"])).to_csv(tmp_path / "risks.csv", index=False)
    results = evaluate(read_tables(tmp_path), {"external": External(tmp_path / "risks.csv")})
    assert sum("survival probabilities" in note for note in results.notes["external"]) == note_count
