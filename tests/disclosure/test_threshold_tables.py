"""No small count can be derived from the threshold tables, histograms or heterogeneity tests.

Each derivation also runs without suppression, as a positive control.
"""

from functools import cache
from itertools import combinations, product

import numpy as np
import pytest

from riskbench import Metrics, Study, evaluate
from riskbench.disclosure.settings import ReportSettings
from riskbench.disclosure.thresholds import WIDENED_NOTE
from riskbench.report import RunMetadata
from riskbench.report.redacted_results import RedactedResults
from tests.toy_models import (
    ONE_YEAR,
    filter_rows,
    make_column_model,
    make_known_risk_cohort,
    with_columns,
)

MODELS = ("true", "noisy", "scaled", "partial")
#: By seed: the number of people, and the thresholds.
DESIGNS = {0: (6000, [0.075, 0.2]), 1: (2500, [0.05, 0.1, 0.105, 0.6]), 2: (4000, [0.04, 0.3])}


@cache
def build_run(seed):
    """Return the case status, each model's risks, and the run's tables and metadata.

    `scaled` is nested in `true`, `partial` omits a tenth, and site `b` has about 15 cases.
    """
    (size, thresholds), rng = DESIGNS[seed], np.random.default_rng(seed + 10)
    site = np.where(np.arange(size) < 130, "b", "a")
    cohort = make_known_risk_cohort(
        size, seed, site=site, **{f"risk_{name}": 0.0 for name in MODELS}
    )
    risk = cohort.column("risk")
    noisy, partial = risk ** rng.lognormal(0, 0.25, (2, size))
    partial[rng.random(size) < 0.1] = np.nan
    risks = dict(zip(MODELS, [risk, noisy, risk * 0.97, partial], strict=True))
    cohort = with_columns(cohort, **{f"risk_{name}": values for name, values in risks.items()})
    models = {name: make_column_model(f"risk_{name}") for name in MODELS}
    settings = Metrics(full=["auc", "oe_ratio"], thresholds=thresholds)
    study = Study(ONE_YEAR, metrics=settings, strata=["site"], device="cpu")
    results = evaluate(cohort, models, study)
    case = cohort.onsets.ages_at("ill") <= 51
    return case, risks, results.tables, RunMetadata.from_run(cohort, study, results, [], {})


@cache
def export_tables(seed, limit):
    return RedactedResults.from_tables(*build_run(seed)[2:], ReportSettings(limit)).tables


def iter_nested_differences(seed, tables):
    """Difference any two exported high-risk groups of which one contains the other.

    Pairs of decision curves are omitted: net benefit alone does not give the true positives.
    """
    case, risks, *_ = build_run(seed)
    groups, is_common = {}, ~np.isnan(risks["partial"])
    for name in ("thresholds", "decision", "head_to_head_decision"):
        rows = tables[name].dropna(subset="value") if name == "thresholds" else tables[name]
        for model, threshold in set(zip(rows["model"], rows.get("threshold", []), strict=True)):
            sample = True if name == "decision" else is_common
            groups[name, model, threshold] = (risks[model] >= threshold) & sample
    for (key, group), outcome in product(groups.items(), (case, ~case)):
        sample = ~np.isnan(risks[key[1]]) if key[0] == "decision" else is_common
        yield from ((group & outcome).sum(), (~group & sample & outcome).sum())
        for other_key, other in groups.items():
            is_comparable = key[1] == other_key[1] or key[0] == other_key[0] == "thresholds"
            if is_comparable and not (other & ~group & outcome).any():
                yield (group & ~other & outcome).sum()


def iter_roc_differences(seed, tables):
    """Difference the false positives at each exported threshold and each point of a ROC curve."""
    case, risks, *_ = build_run(seed)
    controls = ~case & ~np.isnan(risks["partial"])
    exported = tables["thresholds"].dropna(subset="value")
    for model, threshold in set(zip(exported["model"], exported["threshold"], strict=True)):
        rates = filter_rows(tables["roc"], model=model)["false_positive_rate"]
        high_risk_cases = (case & ~np.isnan(risks["partial"]) & (risks[model] >= threshold)).sum()
        yield from abs(
            (rates * controls.sum()).round() - (risks[model][controls] >= threshold).sum()
        )
        # The cut-point of each false positive rate, and the cases above it.
        descending = np.sort(risks[model][controls])[::-1]
        for cut in descending[(rates[rates < 1] * controls.sum()).round().astype(int)]:
            cases_above = (case & ~np.isnan(risks["partial"]) & (risks[model] > cut)).sum()
            # Rates are interpolated within one rank, so a margin of 2 cases is allowed.
            yield (difference := abs(cases_above - high_risk_cases)) + 2 * (difference > 0)


def iter_solvable_cells(seed, tables):
    """Solve the linear equations of all exported estimates for cells, and for sums of two."""
    case, risks, *_ = build_run(seed)
    thresholds = DESIGNS[seed][1]
    size = len(thresholds) + 1
    old, new = np.divmod(np.arange(size**2), size)
    for (model, reference), outcome in product(combinations(MODELS, 2), ("event", "nonevent")):
        rows = (case == (outcome == "event")) & ~np.isnan(risks[reference])
        cells = size * np.digitize(risks[reference], thresholds) + np.digitize(
            risks[model], thresholds
        )
        counts, equations = np.bincount(cells[rows], minlength=size**2), [np.ones(size**2)]
        # The threshold metrics are on the common sample, which is that of `partial`.
        for name, category in (
            {model: new, reference: old}.items() if reference == "partial" else ()
        ):
            exported = filter_rows(tables["thresholds"], model=name).dropna(subset="value")
            equations += [category > thresholds.index(t) for t in set(exported["threshold"])]
        pair = {"model": model, "reference": reference}
        unrelated = {
            "event": ["specificity", "nri_nonevent"],
            "nonevent": ["sensitivity", "nri_event"],
        }
        for name in ("threshold_comparisons", "reclassification"):
            for row in filter_rows(tables[name], **pair).dropna(subset="value").itertuples():
                if row.metric not in unrelated[outcome]:
                    moves = np.sign(new - old)
                    if name == "threshold_comparisons":
                        index = thresholds.index(row.threshold)
                        moves = 1 * (new > index) - (old > index)
                    equations += [moves] if WIDENED_NOTE in row.note else [moves, abs(moves)]
        table = filter_rows(tables["reclassification_table"], **pair, outcome=outcome)
        equations += list(np.eye(size**2)[table["value"].notna().to_numpy()])
        projection = np.linalg.pinv(np.array(equations, float), 1e-9) @ np.array(equations, float)
        for indices in combinations([*range(size**2), 0], 2):
            group = np.isin(np.arange(size**2), indices)
            if np.allclose(projection @ group, group):
                yield counts @ group


def iter_count_columns(seed, tables):
    for table in tables.values():
        for name in table.columns.intersection(["n", "events", "people"]):
            yield from np.diff(np.unique([0, *table[name].dropna()]))


def iter_histogram_counts_and_tails(seed, tables):
    for model, risk in build_run(seed)[1].items():
        for row in filter_rows(tables["risk_distribution"], model=model).itertuples():
            yield ((risk >= row.lower) & (risk < row.upper)).sum()
        grid = filter_rows(tables["calibration_smooth"], model=model)["predicted"]
        yield from ((risk <= grid.min()).sum(), (risk >= grid.max()).sum())


def iter_tested_level_counts(seed, tables):
    levels = filter_rows(build_run(seed)[2]["metrics"], metric="auc", stratum="site=b")
    tested = tables["heterogeneity"].dropna(subset="p_value")["model"]
    yield from levels.loc[levels["model"].isin(tested), "events"]


@pytest.mark.parametrize(
    "derive_counts",
    [
        *(iter_nested_differences, iter_roc_differences, iter_solvable_cells, iter_count_columns),
        *(iter_histogram_counts_and_tails, iter_tested_level_counts),
    ],
)
def test_no_small_count_is_exported_or_derivable(derive_counts):
    def list_small_counts(limit):
        counts = (c for seed in DESIGNS for c in derive_counts(seed, export_tables(seed, limit)))
        return [count for count in counts if 1 <= count <= 20]

    assert list_small_counts(0)
    assert list_small_counts(20) == []


def test_safe_estimates_are_exported_and_intervals_only_widen():
    exact, exported = export_tables(0, 0), export_tables(0, 20)
    for name in ("thresholds", "threshold_comparisons", "reclassification"):
        labels = {"model": "noisy"} | ({} if name == "thresholds" else {"reference": "partial"})
        expected, actual = (filter_rows(tables[name], **labels) for tables in (exact, exported))
        assert list(actual["value"]) == pytest.approx(list(expected["value"]), rel=5e-3)
        assert (actual["se"] / expected["se"]).between(0.99, 1.3).all()
    for name in ("head_to_head_decision", "calibration_smooth", "risk_distribution"):
        assert len(filter_rows(exported[name], model="noisy")) > 4
    for table in (exported["comparisons"], exported["threshold_comparisons"]):
        assert table.loc[table["value"].isna(), "p_value"].isna().all()
