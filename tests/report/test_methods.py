"""The Methods paragraph describes the validation design that the run had."""

import json
from dataclasses import asdict, replace

import pytest

from riskbench import Metrics, Study, evaluate
from riskbench.design import splits
from riskbench.design.description import ModelKind, Validation
from riskbench.disclosure.settings import ReportSettings
from riskbench.report import RunMetadata, write_report
from riskbench.report.methods import describe_validation
from tests.report.inspection import extract_text
from tests.toy_models import ONE_YEAR, make_column_model, make_known_risk_cohort, mark_training_rows


def build_metadata(split, models, config=None):
    """Return the record of a run, as it is read back from JSON."""
    cohort = mark_training_rows(make_known_risk_cohort(300), 150)
    study = Study(ONE_YEAR, split, metrics=Metrics(detailed=(), brief=()), device="cpu")
    metadata = RunMetadata.from_run(
        cohort, study, evaluate(cohort, models, study), [], config or {}
    )
    return RunMetadata(**json.loads(json.dumps(asdict(metadata))))


def split_by_row(cohort, seed):
    return splits.Folds(cohort.people.index.to_numpy() % 2)


@pytest.mark.parametrize(
    ("split", "if_fitted", "if_fixed"),
    [
        (splits.KFold(3), "into 3 folds for cross-validation", "The whole cohort formed the"),
        (splits.Batches(100), "first batch was used only for training", "All but the first batch"),
        (
            splits.ColumnSplit(),
            "fitted to participants labelled train",
            "labelled test formed the val",
        ),
        (split_by_row, "A user-defined split", "A user-defined split"),
    ],
)
def test_the_split_is_described_as_it_was_used(split, if_fitted, if_fixed):
    metadata = build_metadata(
        split, {"cox": make_column_model("risk", learns=True), "score": make_column_model("risk")}
    )
    with_fit, fixed_only = (
        " ".join(describe_validation(metadata, names)) for names in (["cox", "score"], ["score"])
    )
    assert if_fitted in with_fit
    assert "For cox, fitted in this run, all predictions were out of sample" in with_fit
    assert "For score, fixed risks were validated without fitting" in with_fit
    assert if_fixed in fixed_only
    assert not any(word in fixed_only for word in ("folds", "out of sample", "labelled train"))


def test_split_group_column_is_named():
    config = {"split": {"_target_": "riskbench.design.splits.KFold", "group": "id"}}
    metadata = build_metadata(
        splits.KFold(2, "id"), {"cox": make_column_model("risk", learns=True)}, config
    )
    assert "grouped by id" in " ".join(describe_validation(metadata, ["cox"]))


def test_a_stored_external_validation_is_not_called_cross_validation():
    settings = {"split": "KFold", "split.folds": "5", "models.frozen": "Saved", "models.s": "Pce"}
    metadata = build_metadata(splits.KFold(2), {"s": make_column_model("risk")})
    metadata = replace(metadata, design={}, settings=settings)
    design = metadata.get_design()
    assert (design.validation, design.folds) == (Validation.CROSS_VALIDATION, 5)
    assert design.model_kinds == {"frozen": ModelKind.SAVED, "s": ModelKind.FIXED}
    text = " ".join(describe_validation(metadata, ["frozen", "s"]))
    assert "For frozen, a fit from an earlier run was validated without refitting" in text
    assert "folds" not in text


def test_grouping_of_relatives_is_stated_only_for_runs_that_applied_it():
    metadata = build_metadata(splits.KFold(2), {"cox": make_column_model("risk", learns=True)})
    stored = replace(metadata, groups_relatives=False)
    assert "same family_id" in " ".join(describe_validation(metadata, ["cox"]))
    assert "family_id" not in " ".join(describe_validation(stored, ["cox"]))


@pytest.mark.parametrize(
    ("omitted_field", "expected"),
    [("", "came from a Cox model"), ("censoring", "came from the Kaplan-Meier")],
)
def test_the_censoring_model_is_named(tmp_path, omitted_field, expected):
    cohort = make_known_risk_cohort(300)
    study = Study(ONE_YEAR, metrics=Metrics(detailed=()), device="cpu")
    results = evaluate(cohort, {"score": make_column_model("risk")}, study)
    record = asdict(RunMetadata.from_run(cohort, study, results, [], {}))
    record.pop(omitted_field, None)
    write_report(tmp_path, results.tables, RunMetadata(**record), ReportSettings())
    assert expected in extract_text(tmp_path / "index.html")
