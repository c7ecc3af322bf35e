"""The representation, summary, figures and report of `Results`."""

import json
import pickle
import re
import subprocess
import sys
from io import BytesIO

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from riskbench import (
    Eligibility,
    Metrics,
    ModelsFailed,
    RiskModel,
    Study,
    UserError,
    evaluate,
    protocols,
    splits,
)
from riskbench.cli import main
from riskbench.cohorts.tables import read_tables
from riskbench.csv_tables import read_csv
from riskbench.models.cox import Cox
from riskbench.models.tuned import Tuned
from tests.layout import ROOT
from tests.report.inspection import extract_text, find_leaks
from tests.toy_models import (
    Formula,
    evaluate_on_cpu,
    get_single_row,
    make_column_model,
    make_known_risk_cohort,
)

PERSON_COUNT, FIRST_ID, ISLAND_COUNT, RARE_CASE_COUNT = 1_517, 7_351_000, 60, 13
LABELS = {"cox": r"<b>$\nonsense$</b>", "common": r"$\unknown$ disease"}
PLOTS = ("discrimination", "differences", "roc", "calibration", "decision_curves", "thresholds")
OVERRIDES = (
    "cohort=tables cohort.path=data cohort.covariates=[marker] models=[cox] "
    "models.cox.covariates=[sex] strata=[sex] seed=3 device=cpu "
    "split.folds=2 split.group=household protocols.recruitment.horizons=[5] cache.dir=null "
    "metrics.thresholds=[0.2] +eligibility.filter={region:[mainland,island]} "
    "report.reference=cox +report.labels={marked:Marker} hydra.run.dir=run"
)


class MarkerModel(RiskModel):
    """Predicts from the column `marker`, and repeats its private `site` in a note."""

    def __init__(self, site):
        self._site_name = site

    def fit(self, train, context):
        self.endpoint_count = len(train.endpoints)
        context.note(f"Uses the marker. Developed at {self._site_name}.")

    def predict(self, history, windows):
        risk = 1 / (1 + np.exp(1 - history.people["marker"].to_numpy(float)))
        return np.tile(risk[:, None, None], (1, self.endpoint_count, len(windows)))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with `data/`: a real cohort that has a common and a rare disease."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("results")
    ages, marker = random.uniform(40, 70, PERSON_COUNT).round(2), random.normal(size=PERSON_COUNT)
    rows = np.arange(PERSON_COUNT)
    people = pd.DataFrame(
        {
            "id": FIRST_ID + rows,
            "sex": random.choice(["F", "M"], PERSON_COUNT),
            "recruitment_age": ages,
            "end_age": ages + 12,
            "died": 0,
            "marker": marker.round(3),
            "household": rows // 2,
            "region": np.select(
                [rows < ISLAND_COUNT, rows < 160], ["island", "abroad"], "mainland"
            ),
        }
    )
    onsets = ages + random.exponential(14 * np.exp(-marker)).round(2) + 0.01
    diagnoses = pd.concat(
        [
            people[["id"]].assign(code="common", age=onsets)[onsets < ages + 12],
            people[["id"]].assign(code="rare", age=ages + 1)[-RARE_CASE_COUNT:],
        ]
    )
    (path / "data").mkdir()
    people.to_csv(path / "data" / "people.csv", index=False)
    diagnoses.to_csv(path / "data" / "diagnoses.csv", index=False)
    return path


@pytest.fixture(scope="module")
def results(directory):
    study = Study(
        [protocols.recruitment([5])],
        splits.KFold(2, "household"),
        strata=["sex"],
        metrics=Metrics(thresholds=[0.2]),
        seed=3,
        device="cpu",
    )
    return evaluate(
        read_tables(directory / "data", covariates=["marker"]),
        {"cox": Cox(covariates=["sex"]), "marked": MarkerModel("Elmhurst")},
        study,
        eligibility=Eligibility({"region": ["mainland", "island"]}),
    )


@pytest.fixture(scope="module")
def report(results, directory):
    path = results.write_report(directory / "python", reference="cox", labels={"marked": "Marker"})
    return path.parent


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)) for path in paths if not path.name.startswith(".")}


def read_without_settings(path):
    """Return the content of a report's file, without the table of settings."""
    if path.name == "report.json":
        record = json.loads(path.read_bytes())
        del record["about"]["settings"]
        return record
    if path.name == "index.html":
        blocks = re.split(r"(?=<details)|(?<=</details>)", path.read_text("utf-8"))
        return [block for block in blocks if "<td>split.folds</td>" not in block]
    if path.suffix == ".docx":
        from docx import Document

        document = Document(path)
        tables = ["|".join(table._tbl.xpath(".//w:t/text()")) for table in document.tables]
        paragraphs = [paragraph.text for paragraph in document.paragraphs]
        return paragraphs, [table for table in tables if "|split.folds|" not in table]
    # The manifest has only the other files' checksums.
    return None if path.name in ("settings.csv", "riskbench-manifest.json") else path.read_bytes()


def test_report_equals_the_command_line_report(report, directory, monkeypatch):
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    model = f"+models.marked={{_target_:{__name__}.MarkerModel,site:Elmhurst}}"
    assert main(["run", *OVERRIDES.split(), model]) == 0
    expected = directory / "run" / "report"
    assert list_files(report) == list_files(expected)
    for name in sorted(list_files(expected)):
        assert read_without_settings(report / name) == read_without_settings(expected / name), name
    text = extract_text(report / "index.html")
    assert all(phrase in text for phrase in ("seed 3", "household", "island", "Uses the marker"))
    ids = FIRST_ID + np.arange(PERSON_COUNT)
    assert find_leaks(report, ids, secrets=["Elmhurst"]) == []


def test_filter_level_is_withheld_at_the_report_threshold(results, monkeypatch):
    texts = []
    monkeypatch.setattr(
        "riskbench.results.results.write_report",
        lambda directory, tables, metadata, *_: texts.append(str(metadata.settings)),
    )
    for hide_up_to in (0, ISLAND_COUNT - 1, ISLAND_COUNT):
        results.write_report("unused", hide_up_to=hide_up_to)
    assert ["island" in text for text in texts] == [True, True, False]


def test_tuned_candidates_are_public_as_on_the_command_line():
    model = Tuned(Cox, {"ridge": [0.5, 8]}, folds=2)
    results = evaluate_on_cpu(make_known_risk_cohort(), {"tuned": model}, split=splits.KFold(2))
    tuning = results._select({}).view["tuning"]
    assert set(tuning["settings"]) == {"ridge=0.5", "ridge=8"}


def test_summary_is_the_opening_table(results, report):
    summary, expected = results.summary(reference="cox"), read_csv(report / "overview.csv")
    assert list(summary) == list(expected)
    numeric_columns = expected.select_dtypes("number").columns
    np.testing.assert_allclose(
        summary[numeric_columns].astype(float), expected[numeric_columns], atol=1e-6
    )


def test_summary_is_exact_only_on_request(results):
    assert set(results.summary(by_endpoint=True)["endpoint"]) == {"common"}
    assert (results.summary()["n_min"] % 25 == 0).all()
    exact = results.summary(reference="cox", by_endpoint=True, hide_up_to=0)
    assert get_single_row(exact, model="cox", endpoint="rare").events == RARE_CASE_COUNT
    keys = {"model": "marked", "reference": "cox", "endpoint": "common"}
    expected = get_single_row(results.comparisons, **keys, metric="auc", stratum="all")
    assert get_single_row(exact, **keys).difference == pytest.approx(expected.value)


def test_representation_is_short_and_has_no_person(results):
    html = results._repr_html_()
    assert len(repr(results)) < 600
    assert "AUC" in html
    for text in (repr(results), html):
        assert "marked" in text
        assert not re.search(r"rare|7351|1,?[45]17|Elmhurst", text)


def test_html_escapes_names():
    cohort = make_known_risk_cohort()
    object.__setattr__(cohort.source, "name", "<script>")
    html = evaluate_on_cpu(cohort, {"m": make_column_model("risk")})._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_pickle_has_no_cohort_and_keeps_the_methods(results):
    content = pickle.dumps(results)
    assert not re.search(rb"7351\d{3}|riskbench\.data\.(cohort|history|events)", content)
    pd.testing.assert_frame_equal(pickle.loads(content).summary(), results.summary())


@pytest.mark.parametrize("name", [*PLOTS, "subgroups"])
def test_figure_has_axes_and_literal_labels(results, name):
    parameters = dict(matplotlib.rcParams.copy())
    figure = getattr(results, f"plot_{name}")(reference="marked", labels=LABELS)
    assert figure._repr_png_().startswith(b"\x89PNG")
    texts = {" ".join(text.get_text().split()) for text in figure.findobj(Text)}
    assert LABELS["cox"] in texts
    assert any(LABELS["common"] in text for text in texts)
    assert not any("rare" in text.lower() for text in texts)
    assert any(line.get_label() == LABELS["cox"] for line in figure.axes[0].lines)
    assert dict(matplotlib.rcParams.copy()) == parameters


def test_figures_plot_the_tables_in_data_coordinates(results):
    options = {"endpoints": "common", "models": "marked", "hide_up_to": 0}
    keys = "model == 'marked' and endpoint == 'common' and stratum == 'all'"

    def has_series(figure, x, y):
        expected = np.column_stack([x, y])
        series = [line.get_xydata() for line in figure.axes[0].lines]
        return any(s.shape == expected.shape and np.allclose(s, expected) for s in series)

    bins, auc = (
        results.calibration.query(keys),
        results.metrics.query(f"{keys} and metric == 'auc'"),
    )
    figure = results.plot_calibration(**options)
    assert has_series(figure, bins["mean_risk"], bins["observed_risk"])
    assert has_series(results.plot_discrimination(**options), auc["value"], [0])
    ppv = results.thresholds.query(f"{keys} and metric == 'ppv'")
    assert has_series(results.plot_thresholds("ppv", **options), ppv["value"], [0])
    figure.axes[0].set(xlabel="Predicted", xlim=(0.1, 0.5))
    figure.savefig(BytesIO(), format="svg")


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("summary", {"reference": "pce"}, "reference is 'pce'.*cox, marked"),
        ("summary", {"task": "10y"}, "task='10y'.*recruitment_5y"),
        ("plot_roc", {"endpoints": ["asthma"]}, "endpoints='asthma'.*common"),
        ("plot_roc", {"labels": {"cox": "marked"}}, "would share the label"),
        ("plot_differences", {"models": "cox"}, "needs the reference and another model"),
        ("plot_subgroups", {"variable": "bmi"}, "variable='bmi'.*sex"),
    ],
)
def test_invalid_selection_is_rejected(results, method, options, message):
    with pytest.raises(UserError, match=message):
        getattr(results, method)(**options)


def test_failed_run_has_results_that_say_what_they_lack():
    models = {"ranks": make_column_model("risk", ranks_only=True), "bad": Formula(lambda _: 1 / 0)}
    with pytest.raises(ModelsFailed) as raised:
        evaluate_on_cpu(make_known_risk_cohort(), models)
    results = pickle.loads(pickle.dumps(raised.value.results))
    assert "failed or skipped: bad" in repr(results)
    assert list(results.summary()["model"]) == ["ranks"]
    for name, message in {
        "calibration": "absolute risks",
        "decision_curves": "absolute risks",
        "subgroups": "strata=",
        "thresholds": "thresholds=",
    }.items():
        with pytest.raises(UserError, match=message):
            getattr(results, f"plot_{name}")()


def test_study_and_cohort_have_short_representations():
    cohort = make_known_risk_cohort(600)
    for text in (repr(cohort), repr(cohort.history())):
        assert "people=600" in text
        assert len(text) < 150
    assert len(repr(Study([protocols.recruitment(), protocols.dynamic()]))) < 600


def test_evaluate_imports_no_presentation_library():
    script = """
import sys, riskbench
from tests.toy_models import evaluate_on_cpu, make_column_model, make_known_risk_cohort
repr(evaluate_on_cpu(make_known_risk_cohort(), {"m": make_column_model("risk")}))
assert not {"matplotlib", "hydra", "docx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
