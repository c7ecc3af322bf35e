"""No small count can be derived from the exported tables.

Each derivation also runs without suppression, as a positive control.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.settings import ReportSettings
from riskbench.disclosure.small_counts import redact_metrics
from riskbench.report.redacted_results import NOTES_OMITTED, RedactedResults
from tests.report import planted
from tests.toy_models import filter_rows, get_single_row

KEYS = ["model", "task", "endpoint", "stratum"]
CURVE = KEYS[:3]
RISKS = ["observed_risk", "mean_risk", "brier"]


@pytest.fixture(scope="module")
def exported_tables():
    limits = {limit: ReportSettings(limit) for limit in (0, 20, 60)}
    return {
        limit: RedactedResults.from_tables(*planted.compute_results(), settings).tables
        for limit, settings in limits.items()
    }


def merge_exact_counts(table):
    """Return `table` with the exact `n` and `events` of each row."""
    truth = filter_rows(planted.compute_results()[0]["metrics"], metric="auc")[
        [*KEYS, "n", "events"]
    ]
    return table.drop(columns=["n", "events"], errors="ignore").merge(truth)


def iter_count_differences(tables):
    for table in tables.values():
        for name in table.columns.intersection(["n", "events", "people", "missing"]):
            counts = [0, *table[name].dropna().unique()]
            yield from (abs(a - b) for a, b in combinations(counts, 2))


def iter_case_and_non_case_counts(tables):
    exported = merge_exact_counts(tables["metrics"].dropna(subset="value"))
    yield from (*exported["events"], *(exported["n"] - exported["events"]))


def iter_risk_set_differences(tables):
    """Assume that an exported risk reveals its exact counts, despite rounding."""
    metrics = tables["metrics"].dropna(subset="value")
    parts = [metrics[metrics["metric"].isin(RISKS)], tables["calibration"], tables["decision"]]
    known = merge_exact_counts(
        pd.concat(part[CURVE].assign(stratum=part.get("stratum", "all")) for part in parts)
    )
    for _, group in known.groupby("endpoint"):
        groups = group[["n", "events"]].drop_duplicates().to_numpy()
        for (n, events), (other_n, other_events) in combinations(groups, 2):
            yield from (
                abs(n - other_n),
                abs(events - other_events),
                abs(n - events - other_n + other_events),
            )


def iter_stratum_remainders(tables):
    exported = merge_exact_counts(
        filter_rows(tables["metrics"], metric="auc").dropna(subset="value")
    )
    for _, group in exported.groupby(CURVE):
        sign = np.where(group["stratum"] == "all", 1, -1)
        if sign.max() > 0:
            yield from (sign @ group["events"], sign @ (group["n"] - group["events"]))


def iter_unscored_counts(tables):
    coverage = filter_rows(tables["metrics"], metric="coverage").dropna(subset="value")
    yield from ((1 - coverage["value"]) * coverage["n"]).round()


def iter_roc_steps(tables):
    truth = planted.compute_results()[0]["head_to_head_roc"]
    truth = truth.assign(rate=truth["false_positive_rate"].round(4))[[*CURVE, "rate", "events"]]
    exported = tables["roc"].assign(rate=tables["roc"]["false_positive_rate"].round(4))
    for keys, group in exported[[*CURVE, "rate"]].merge(truth).groupby(CURVE):
        total = filter_rows(truth, **dict(zip(CURVE, keys, strict=True)))["events"].max()
        yield from np.diff([0, *group["events"], total])


def iter_decision_steps(tables):
    truth = filter_rows(planted.compute_results()[0]["decision"], stratum="all")
    for _, group in tables["decision"][[*CURVE, "threshold"]].merge(truth).groupby(CURVE):
        yield from -np.diff([*group["events"], 0])


DERIVATIONS = [
    *(
        iter_count_differences,
        iter_case_and_non_case_counts,
        iter_risk_set_differences,
        iter_stratum_remainders,
    ),
    *(iter_unscored_counts, iter_roc_steps, iter_decision_steps),
]


@pytest.mark.parametrize("derive_counts", DERIVATIONS)
def test_no_small_count_is_exported_or_derivable(derive_counts, exported_tables):
    assert any(1 <= count <= 20 for count in derive_counts(exported_tables[0]))
    for limit in (20, 60):
        assert [
            count for count in derive_counts(exported_tables[limit]) if 1 <= count <= limit
        ] == []


def test_safe_estimates_and_curves_are_exported(exported_tables):
    truth, exported = planted.compute_results()[0]["metrics"], exported_tables[20]
    for model in ("sharp", "gaps"):
        for metric in ("auc", "oe_ratio"):
            labels = {"task": "recruitment_10y", "endpoint": "common", "stratum": "all"}
            expected, actual = (
                get_single_row(table, **labels, model=model, metric=metric)
                for table in (truth, exported["metrics"])
            )
            assert actual.value == pytest.approx(expected.value, rel=5e-3)
            assert abs(actual.events - expected.events) <= 12
    for name in ("roc", "calibration", "decision"):
        assert (
            len(
                filter_rows(
                    exported[name], task="recruitment_10y", endpoint="common", model="sharp"
                )
            )
            > 4
        )


def test_suppressed_bins_do_not_sum_to_a_small_count(exported_tables):
    truth = filter_rows(planted.compute_results()[0]["calibration"], stratum="all").groupby(CURVE)
    suppressed_totals = [
        truth.get_group(keys)["events"][group["events"].isna().to_numpy()].sum()
        for keys, group in exported_tables[60]["calibration"].groupby(CURVE)
    ]
    assert max(suppressed_totals) > 60
    assert not any(1 <= count <= 60 for count in suppressed_totals)


def test_interval_is_equal_for_case_counts_with_equal_rounding():
    cases = np.arange(38, 63)
    se = 1 / np.sqrt(cases)
    table = pd.DataFrame(
        {"events": cases, "se": se, "lower": np.exp(-2 * se), "upper": np.exp(2 * se)}
    )
    table = table.assign(
        **dict.fromkeys(KEYS, "all"), metric="oe_ratio", value=1.0, n=9000, note=""
    )
    exported = redact_metrics(table, DisclosureRule(20))
    assert len(exported.drop_duplicates()) == 1
    assert (exported["upper"] >= table["upper"] - 0.005).all()


def test_rare_labels_are_pooled(exported_tables):
    assert "zanzibar" in set(exported_tables[0]["characteristics"]["level"])
    assert not {"zanzibar", "tiny"} & set(exported_tables[20]["characteristics"]["level"])
    for table in ("metrics", "comparisons"):
        assert "site=tiny" in set(exported_tables[0][table]["stratum"])
        assert "site=tiny" not in set(exported_tables[20][table]["stratum"])


def test_ids_are_redacted_without_count_suppression():
    notes = RedactedResults.from_tables(
        *planted.compute_results(), ReportSettings(0)
    ).metadata.model_notes
    assert "Dropped 7 people (details not exported)." in notes["gaps"]


def test_a_note_with_no_public_part_is_replaced_by_a_sentence():
    assert (
        NOTES_OMITTED
        in RedactedResults.from_tables(
            *planted.compute_results(), ReportSettings()
        ).metadata.model_notes["gaps"]
    )


def test_a_filter_names_no_id_and_no_rare_level():
    settings = planted.compute_results()[1].settings
    assert settings["eligibility.filter"] == "{id:(private),sex:female,site:(private)}"


@pytest.mark.parametrize("limit", [1, 4, 5, 10, 20, 33])
def test_rounding_suppression_and_thinning_leave_no_small_count(limit):
    rule, random = DisclosureRule(limit), np.random.default_rng(limit)
    rounded = rule.round_counts(np.arange(500))
    assert list(np.flatnonzero(np.isnan(rounded))) == list(range(1, limit + 1))
    assert np.diff(np.unique(rounded[~np.isnan(rounded)])).min() > limit
    assert (rounded[limit + 1 :] > limit).all()
    for _ in range(100):
        parts = random.integers(0, 3 * limit, (2, 5))
        is_suppressed = rule.select_suppressed_parts(*parts)
        assert is_suppressed.all() or not any(
            1 <= total <= limit for total in parts[:, is_suppressed].sum(1)
        )
        assert not ((parts[:, ~is_suppressed] > 0) & (parts[:, ~is_suppressed] <= limit)).any()
        curve = random.integers(0, limit + 2, (30, 2)).cumsum(0)
        steps = np.diff(
            [[0, 0], *curve[rule.select_curve_points(curve, curve[-1])], curve[-1]], axis=0
        )
        assert ((steps == 0) | (steps > limit)).all()
