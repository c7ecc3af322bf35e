"""Comparison of several runs: variants, replicates, comparison sets and disclosure control."""

from dataclasses import replace

import pandas as pd
import pytest

from riskbench.csv_tables import read_csv
from riskbench.report import RunMetadata
from riskbench.report.across_runs import Comparison
from riskbench.report.comparison import compare_runs, load_comparison
from riskbench.report.comparison_summary import describe_task
from riskbench.report.runs import COLUMNS, ComparedRun, redact_runs, tabulate_variants
from tests.report.inspection import extract_text
from tests.toy_models import filter_rows, get_single_row

TASK = {"protocol": "recruitment", "cutoff": 0, "start": 0, "stop": 1}
METADATA = RunMetadata(
    "c", True, 500, None, {}, "auc", "compete", ["t"], [], {}, {"t": TASK}, [], {}, "", "1"
)


def build_run(name, settings, aucs=None, **metadata):
    """Return a run whose `aucs` list each model's AUCs for the endpoints e0, e1 and so on."""
    values = [
        (model, "recruitment", "t", f"e{index}", "auc", auc, auc - 0.1, auc + 0.1)
        for model, model_aucs in (aucs or {}).items()
        for index, auc in enumerate(model_aucs)
    ]
    settings = {"models.a": "A", "models.b": "B", **{k: str(v) for k, v in settings.items()}}
    metrics = pd.DataFrame(values, columns=COLUMNS).assign(n=500, sample="", is_common=False)
    return ComparedRun(name, replace(METADATA, settings=settings, **metadata), 0, metrics)


SWEEP = [
    build_run("0", {"models.a.k": 1, "seed": 0}, {"a": [0.6, 0.8], "b": [0.6, 0.6]}),
    build_run("1", {"models.a.k": 1, "seed": 1}, {"a": [0.7, 0.9], "b": [0.5, 0.6]}),
    build_run("2", {"models.a.k": 2, "seed": 0}, {"a": [0.9, 0.9, 0.1], "b": [0.6, 0.6]}),
    build_run("3", {"models.a.k": 2, "seed": 1}, {"a": [0.9, 0.8, 0.1], "b": [0.5, 0.6]}),
]


def test_a_sweep_is_summarised_by_setting_over_seeds_and_common_endpoints(tmp_path):
    display_table = compare_runs(tmp_path, SWEEP, {"4: k=3": "It ran out of memory."})
    summary = read_csv(tmp_path / "summary.csv")
    first = get_single_row(summary, model="a", **{"models.a.k": 1})
    assert (first.seeds, first.mean, first.lowest, first.highest) == (2, 0.75, 0.7, 0.8)
    assert first.sd == pytest.approx(0.1 / 2**0.5, abs=1e-5)
    assert get_single_row(summary, model="a", **{"models.a.k": 2}).mean == 0.875
    assert get_single_row(summary, model="b").seeds == 2
    assert list(display_table["Mean AUC"]) == ["0.750", "0.875", "0.575"]
    text = extract_text(tmp_path / "index.html")
    assert "a (k=2) has the highest mean AUC, 0.875 across 2 endpoints" in text
    assert "do not overlap" in text
    assert "ran out of memory" in text
    runs, failed = load_comparison(tmp_path)
    assert Comparison(runs, "auc").summary.equals(Comparison(SWEEP, "auc").summary)
    assert list(failed) == ["4: k=3"]


def test_the_oracle_of_a_stored_run_is_not_ranked(tmp_path):
    aucs = {"a": [0.6], "b": [0.9]}
    runs = [build_run(f"{k}", {"models.b": "Oracle", "seed": k}, aucs) for k in (0, 1)]
    compare_runs(tmp_path, runs, {})
    expected = "a has a mean AUC of 0.600 across 1 endpoint (n = 500). b is the oracle"
    assert expected in extract_text(tmp_path / "index.html")


BATCHES = {"split": "Batches", "split.size": 100}


@pytest.mark.parametrize(
    ("first", "second", "metadata", "reason"),
    [
        ({"models.a.k": 1}, {"models.a.k": 2}, {}, None),
        ({"models.a.k": 1, "seed": 0}, {"models.a.k": 2, "seed": 1}, {}, None),
        ({"split": "KFold", "split.folds": 2}, {"split": "KFold", "split.folds": 5}, {}, None),
        ({"split": "KFold"}, {"split": "Column"}, {}, "split"),
        (BATCHES, {**BATCHES, "split.size": 50}, {}, "split.size"),
        ({"death": "compete"}, {"death": "censor"}, {"death": "censor"}, "death"),
        ({}, {"eligibility.filter": "{sex:male}"}, {}, "eligibility.filter"),
        ({}, {"weights": "Column", "weights.use": "both"}, {}, "weights"),
        ({}, {"weights": "Column", "weights.use": "fit"}, {}, None),
        ({}, {}, {"data": "other files"}, "the data"),
    ],
)
def test_runs_are_ranked_only_if_they_score_the_same_people(first, second, metadata, reason):
    runs = [build_run("0", first, {"a": [0.6]}), build_run("1", second, {"a": [0.7]}, **metadata)]
    finding = describe_task(Comparison(runs, "auc"), "t")
    assert ("highest" in finding) == (reason is None)
    assert (
        reason is None or f"not ranked against each other: the runs differ in {reason}," in finding
    )


def test_failed_simulation_seed_is_excluded_from_every_variant():
    jobs = [(1, 0, 0.6), (1, 1, 0.9), (2, 0, 0.7)]
    runs = [
        build_run(f"{k}{seed}", {"models.a.k": k, "seed": seed, "cohort.seed": seed}, {"a": [auc]})
        for k, seed, auc in jobs
    ]
    assert "(k=2) has the highest mean AUC, 0.700" in describe_task(Comparison(runs, "auc"), "t")


def test_a_comparison_saved_without_samples_keeps_its_means_and_ranks_nothing():
    stored = [
        replace(compared_run, metrics=compared_run.metrics[COLUMNS]) for compared_run in SWEEP
    ]
    comparison = Comparison(stored, "auc")
    assert sorted(comparison.summary["mean"]) == pytest.approx([0.575, 0.75, 0.875])
    assert "highest" not in describe_task(comparison, "t")
    assert "saved without its samples" in describe_task(comparison, "t")


def test_model_affected_by_another_models_setting_is_not_pooled():
    affected_run = build_run("2", {"models.a.k": 2, "seed": 0}, {"a": [0.9, 0.9], "b": [0.8, 0.8]})
    assert list(
        filter_rows(Comparison([SWEEP[0], affected_run], "auc").summary, model="b")["mean"]
    ) == [
        0.6,
        0.8,
    ]


@pytest.mark.parametrize(
    ("second", "columns"),
    [
        (build_run("y", {"seed": 1}), {}),
        (build_run("y", {"seed": 1, "strata": "[sex]"}), {}),
        (build_run("y", {"seed": 0, "models.c": "C"}), {"models": ["[a,b]", "[a,b,c]"]}),
        (build_run("y", {"seed": 0}), {"run": ["x", "y"]}),
        (build_run("y", {"seed": 1}, data="other files"), {"run": ["x", "y"]}),
        (build_run("y", {"seed": 1, "cohort.path": "(private) abcd"}), {"run": ["x", "y"]}),
        (build_run("y", {"seed": 0, "models.a.added": 3}), {"models.a.added": ["", "3"]}),
        (build_run("y", {"seed": 1, "models.c": "C", "models.c.k": 3}), {}),
        (build_run("y", {"seed": 0, "cohort.n": 9}, cohort="d", data="d"), {"cohort": ["c", "d"]}),
    ],
)
def test_replicates_differ_only_by_seed(second, columns):
    assert tabulate_variants([build_run("x", {"seed": 0}), second]).to_dict("list") == columns


def test_runs_on_different_data_are_not_replicates():
    other = build_run(
        "y", {"models.a.k": 2, "seed": 1}, {"a": [0.9, 0.9], "b": [0.8, 0.8]}, data="d"
    )
    assert list(filter_rows(Comparison([SWEEP[0], other], "auc").summary, model="b")["mean"]) == [
        0.6,
        0.8,
    ]


def test_labels_replace_settings_that_differ_only_between_sources():
    external_run = build_run("x", {"split.folds": 2, "models.a.k": 1}, cohort="d", data="d")
    runs = [
        replace(external_run, source="A"),
        *(replace(compared_run, source="B") for compared_run in SWEEP[::2]),
    ]
    assert Comparison(runs, "auc").variant_labels == ["A, k=1", "B, k=1", "B, k=2"]


def test_varied_settings_are_not_truncated_in_figures(tmp_path):
    keys = [f"models.a.{name}" for name in ("signatures", "learning_rate", "genetic_scale")]
    runs = [build_run(f"{k}", dict.fromkeys(keys, f"0.00{k}"), {"a": [0.6]}) for k in (1, 2, 3, 4)]
    compare_runs(tmp_path, runs, {})
    for name in ("settings", "endpoints_t"):
        figure_text = extract_text(tmp_path / f"{name}.pdf")
        assert "learning_rate=0.003" in figure_text
        assert "…" not in figure_text


ID_FILTER, DELAYED_TASKS = {"eligibility.filter": "{id:(private)}"}, {"t": {**TASK, "start": 0.1}}


@pytest.mark.parametrize(
    ("first", "second", "metadata", "is_exported"),
    [
        ({}, {"seed": 1, "models.a.k": 2}, {}, True),
        ({}, {}, {"cohort": "another", "data": "other files"}, True),
        ({}, {}, {"data": "other files"}, False),
        ({}, {"eligibility.filter": "{age:{min:41}}"}, {}, False),
        (ID_FILTER, ID_FILTER, {}, False),
        ({}, {"cohort.censor.wales": "2022-05-01"}, {}, False),
        ({}, {}, {"tasks": DELAYED_TASKS}, False),
    ],
)
def test_oe_ratio_of_a_second_population_is_suppressed(first, second, metadata, is_exported):
    """A score's O/E of 1 and then 0.975 would disclose that one case in 40 was excluded."""
    runs = [build_run("x", first, {"a": [1.0]}), build_run("y", second, {"a": [0.975]}, **metadata)]
    runs = [
        replace(compared_run, metrics=compared_run.metrics.assign(metric="oe_ratio"))
        for compared_run in runs
    ]
    assert [len(compared_run.metrics) for compared_run in redact_runs(runs)] == [1, 1]
    real_runs = [replace(compared_run, hide_up_to=20) for compared_run in runs]
    assert [len(compared_run.metrics) for compared_run in redact_runs(real_runs)] == [
        1,
        is_exported,
    ]


def test_sample_size_of_a_second_population_is_rounded():
    runs = [
        build_run("x", {}, {"a": [0.6]}),
        build_run("y", {"eligibility.withdrawn": "w"}, {"a": [0.6]}),
    ]
    runs = [replace(r, hide_up_to=20, metrics=r.metrics.assign(n=3075)) for r in runs]
    assert [compared_run.metrics["n"].item() for compared_run in redact_runs(runs)] == [3075, 3100]


def test_cohorts_with_disjoint_endpoints_are_summarized_separately():
    other = build_run("4", {"seed": 0}, {"a": [0.5]}, cohort="d")
    other.metrics["endpoint"] = "another"
    summary = Comparison([*SWEEP, other], "auc").summary
    assert list(filter_rows(summary, model="a")["mean"]) == pytest.approx([0.75, 0.875, 0.5])


def test_a_sweep_in_which_every_job_failed_has_a_page(tmp_path):
    assert compare_runs(tmp_path, [], {"0: seed=0": "No."}).empty
    assert "0: seed=0" in extract_text(tmp_path / "index.html")
