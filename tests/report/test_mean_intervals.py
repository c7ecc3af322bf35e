"""Intervals of means across endpoints, and differences from a sweep's best setting."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from riskbench import Metrics, Study, evaluate
from riskbench.cohorts.tables import from_tables
from riskbench.core.errors import UserError
from riskbench.design import protocols
from riskbench.design.weights import ColumnWeights, Unweighted
from riskbench.disclosure.settings import ReportSettings
from riskbench.io.run_directory import INFLUENCE_FILE
from riskbench.report import RunMetadata, mean_intervals
from riskbench.report.across_runs import Comparison
from riskbench.report.comparison import compare_runs, load_comparison
from riskbench.report.overview import tabulate_overview
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.runs import ComparedRun
from riskbench.report.view import ReportView
from riskbench.scoring.influence import EstimateKey, InfluenceSums
from tests.report.inspection import extract_text
from tests.toy_models import filter_rows, get_single_row, make_column_model

TASK, PERSON_COUNT = "recruitment_10y", 1500
#: Three standard deviations of the error from summing within buckets.
SE_TOLERANCE = 0.07


@cache
def build_cohort(seed=0):
    """Return a cohort whose endpoints `a` and `copy` are identical, and `single` has one case."""
    random = np.random.default_rng(seed)
    score, noise = random.normal(size=PERSON_COUNT), random.normal(size=(3, PERSON_COUNT))
    scores = {
        "sharp": score + 0.7 * noise[0],
        "equal": score + 0.7 * noise[1],
        "blurred": score + 3 * noise[2],
        "nudged": score + 0.7 * noise[0] + 1e-3 * noise[1],
        "partial": np.where(np.arange(PERSON_COUNT) % 3, score, np.nan),
    }
    risks = {f"risk_{name}": 1 / (1 + np.exp(-values)) for name, values in scores.items()}
    people = pd.DataFrame({"id": [f"{seed}-{row}" for row in range(PERSON_COUNT)], **risks}).assign(
        sex="female",
        recruitment_age=50.0,
        end_age=random.uniform(55, 75, PERSON_COUNT),
        died=False,
        weight=random.uniform(0.2, 3, PERSON_COUNT),
    )
    onsets = {code: random.exponential(30 * np.exp(-score)) for code in "AB"}
    onsets["C"] = np.where(np.arange(PERSON_COUNT) == 1, 2, 99)
    parts = [people.assign(code=code, age=50 + years) for code, years in onsets.items()]
    diagnoses = pd.concat(parts).query("age <= end_age")[["id", "code", "age"]]
    endpoints = pd.DataFrame({"endpoint": ["a", "copy", "b", "single"], "code": list("AABC")})
    return from_tables(people, diagnoses, endpoints, covariates=list(risks))


@cache
def evaluate_models(*names, cohort_seed=0, is_weighted=False):
    study = Study(
        [protocols.recruitment([10]), protocols.dynamic(2)],
        weights=ColumnWeights() if is_weighted else Unweighted(),
        metrics=Metrics(full=("auc",), brief=("auc",), censoring="km"),
        device="cpu",
    )
    models = {name: make_column_model(f"risk_{name}", learns=name == "equal") for name in names}
    cohort = build_cohort(cohort_seed)
    results = evaluate(cohort, models, study)
    return results, RunMetadata.from_run(cohort, study, results, [], {})


@cache
def redact_results(*names, hide_up_to=0, **options):
    results, metadata = evaluate_models(*names, **options)
    redacted = RedactedResults.from_tables(results.tables, metadata, ReportSettings(hide_up_to))
    return replace(redacted, influence=results.influence)


def build_run(name, settings, endpoints=("a", "copy"), **options):
    """Return a run of the model `name` alone, with `settings`."""
    run = ComparedRun.from_results(name, redact_results(name, **options))
    metadata = replace(run.metadata, settings=settings, data="")
    return replace(run, metadata=metadata, metrics=run.metrics.query("endpoint in @endpoints"))


def summarize_runs(*runs, task=TASK):
    return filter_rows(Comparison(runs, "auc").summary, task=task)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_sums_give_the_standard_errors_of_every_table(is_weighted):
    results, _ = evaluate_models("sharp", "blurred", "equal", "partial", is_weighted=is_weighted)
    for name in ("metrics", "comparisons", "head_to_head"):
        rows = results.tables[name].query("events >= 10 and task != 'dynamic_median'")
        assert {TASK, "dynamic_1", "dynamic_pooled"} <= set(rows["task"])
        for row in rows.itertuples():
            labels = row.task, row.endpoint, row.metric, row.model, getattr(row, "reference", "")
            value, sums = results.influence.get_influence(
                EstimateKey(*labels, name == "head_to_head")
            )
            assert value == pytest.approx(row.value)
            assert np.linalg.norm(sums) == pytest.approx(row.se, rel=SE_TOLERANCE)


@pytest.mark.parametrize("task", [TASK, "dynamic_pooled"])
def test_a_duplicated_endpoint_and_repeated_seeds_add_no_precision(task):
    runs = [build_run(name, {"seed": seed}) for name in ("sharp", "blurred") for seed in "012"]
    summary, (results, _) = summarize_runs(*runs, task=task), evaluate_models("sharp", "blurred")
    row = get_single_row(summary, model="blurred")
    single, paired = (
        get_single_row(table, task=task, endpoint="a", model="blurred")
        for table in (results.metrics, results.comparisons)
    )
    assert (row.seeds, row.endpoints, row.verdict) == (3, 2, "worse")
    assert row.difference == pytest.approx(paired.value)
    assert row.difference_se == pytest.approx(paired.se, rel=SE_TOLERANCE)
    assert row.mean_upper - row.mean_lower == pytest.approx(
        single.upper - single.lower, rel=SE_TOLERANCE
    )


def test_new_people_reduce_the_standard_error():
    runs = [build_run("sharp", {"cohort.seed": f"{k}"}, cohort_seed=k) for k in range(4)]
    one, four = (next(summarize_runs(*part).itertuples()) for part in (runs[:1], runs))
    ratio = (four.mean_upper - four.mean_lower) / (one.mean_upper - one.mean_lower)
    assert 0.45 < ratio < 0.75


def test_identical_settings_differ_by_exactly_zero():
    summary = summarize_runs(*(build_run("sharp", {"models.sharp.k": k}) for k in "12"))
    assert list(summary["verdict"]) == ["best", "indistinguishable"]
    assert list(summary.iloc[1].filter(like="difference")) == [0, 0, 0, 0]


def test_a_single_case_widens_a_mean_and_has_no_interval_alone():
    endpoint_lists = [("a", "single"), ("single",)]
    mixed, alone = (
        summarize_runs(*(build_run(name, {}, endpoints) for name in ("sharp", "blurred")))
        for endpoints in endpoint_lists
    )
    worse = mixed[mixed["verdict"] != "best"].iloc[0]
    assert worse["difference_se"] >= 0.9 * alone["difference"].abs().max() / 2
    assert alone["mean_lower"].isna().all()
    assert set(alone["verdict"]) == {"best", "unknown"}


def test_weighted_and_unweighted_runs_are_not_paired():
    runs = [build_run("sharp", {"weights": f"{w}"}, is_weighted=w) for w in (False, True)]
    summary = summarize_runs(*runs)
    assert list(summary["comparison_set"]) == [1, 2]
    assert summary["difference"].isna().all()


def test_a_real_cohorts_intervals_hide_the_few_pairs_that_two_models_order_differently():
    runs = [build_run(name, {}, hide_up_to=20) for name in ("sharp", "nudged")]
    comparison = Comparison(runs, "auc")
    row = get_single_row(comparison.summary, task=TASK, verdict="indistinguishable")
    assert -0.001 < row.difference_lower < row.difference_upper < 0.001
    saved = comparison.intervals.to_frame()
    pd.testing.assert_frame_equal(saved, saved.round({"se": 5, "lower": 4, "upper": 4}), rtol=0)
    assert all(se == float(f"{se:.2g}") for se in saved["se"])


def test_an_exported_comparison_keeps_its_intervals_and_explains_missing_ones(tmp_path):
    runs = [build_run(name, {}) for name in ("sharp", "equal", "blurred")]
    runs[0] = replace(runs[0], labels={"sharp": "<b>Sharp", "unused": "x"})
    table = compare_runs(tmp_path / "first", runs, {})
    text = extract_text(tmp_path / "first/index.html")
    assert "10-year risk:" in text
    assert "<b>Sharp" in text
    assert "It cannot be told apart from" in text
    assert "It is significantly better than 1 of the 2 others." in text
    assert INFLUENCE_FILE not in text
    assert set(table["Model"]) == {"sharp", "equal", "blurred"}
    exported, _ = load_comparison(tmp_path / "first")
    assert exported[0].labels == {"sharp": "<b>Sharp"}
    assert summarize_runs(*exported).equals(summarize_runs(*runs))
    earlier = [replace(run, saved_intervals={}) for run in exported]
    assert set(compare_runs(tmp_path / "second", earlier, {})["Verdict"]) == {"best", "unknown"}
    assert f"need each run's {INFLUENCE_FILE}" in extract_text(tmp_path / "second/index.html")


@pytest.mark.parametrize("reference", ["sharp", "partial"])
def test_a_runs_overview_allows_for_the_correlation_between_endpoints(reference):
    results = redact_results("sharp", "blurred", "equal", "partial", is_weighted=False)
    results = replace(results, settings=replace(results.settings, reference=reference))

    def get_widths(view):
        row = get_single_row(tabulate_overview(view), task=TASK, model="blurred")
        return np.array(
            [row.mean_upper - row.mean_lower, row.difference_upper - row.difference_lower]
        )

    without_sums = replace(results, influence=InfluenceSums())
    for endpoints, (low, high) in {("a", "copy"): (0.93, 1.07), ("a", "b"): (0.65, 0.88)}.items():
        view = ReportView.from_results(results, endpoints)
        ratios = get_widths(view) / get_widths(ReportView.from_results(without_sums, endpoints))
        assert ((low < ratios) & (ratios < high)).all()
        tables = {**results.tables, mean_intervals.TABLE: view.intervals.to_frame()}
        exported = ReportView.from_results(replace(without_sums, tables=tables), endpoints)
        assert (get_widths(exported) == get_widths(view)).all()


def test_the_sums_are_reloaded_and_a_truncated_file_is_refused(tmp_path):
    sums = evaluate_models("sharp")[0].influence
    for saved in (InfluenceSums(), sums):
        saved.save(tmp_path)
        loaded = InfluenceSums.load(tmp_path).by_key
        assert list(loaded) == list(saved.by_key)
    for key, (value, vector) in sums.by_key.items():
        assert (loaded[key].value, list(loaded[key].sums)) == (value, list(vector))
    (damaged := tmp_path / "damaged").mkdir()
    (damaged / INFLUENCE_FILE).write_bytes((tmp_path / INFLUENCE_FILE).read_bytes()[:5000])
    with pytest.raises(UserError, match="cannot be read"):
        InfluenceSums.load(damaged)
