"""The page prints no digit that disclosure control rounded away."""

import re
from decimal import Decimal

import numpy as np
import pytest

from riskbench.disclosure.precision import format_mean_sd, format_percentages, format_significant
from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.settings import ReportSettings
from riskbench.report.metric_tables import add_metric_tables
from riskbench.report.page import Page
from riskbench.report.redacted_results import RedactedResults
from riskbench.report.view import ReportView
from riskbench.scoring.metric_registry import METRIC_LABELS
from tests.report import planted
from tests.toy_models import get_single_row


@pytest.mark.parametrize("hide_up_to", [0, 20])
def test_each_printed_metric_is_the_exact_value_rounded(hide_up_to, tmp_path):
    tables, about = planted.compute_results()
    release = RedactedResults.from_tables(tables, about, ReportSettings(hide_up_to))
    page, task = Page(tmp_path, ""), "recruitment_10y"
    add_metric_tables(page, ReportView.from_results(release), [task])
    checked_count = 0
    for block in page.sections[-1]["blocks"]:
        labels = {"task": task, "stratum": "all"}
        for cells in block["rows"]:
            printed = dict(zip(block["headers"], cells, strict=True))
            labels |= {"model": printed["Model"], "endpoint": cells[0] or labels["endpoint"]}
            for metric in ("observed_risk", "mean_risk", "oe_ratio", "brier"):
                if cell := printed.get(METRIC_LABELS[metric]):
                    value, lower, upper = map(Decimal, re.split(r" \(| to ", cell.rstrip(")")))
                    exact = get_single_row(tables["metrics"], **labels, metric=metric)
                    assert Decimal(exact.value).quantize(value) == value
                    assert lower <= value <= upper
                    checked_count += 1
    assert checked_count > 40


@pytest.mark.parametrize(
    ("value", "digits", "expected"),
    [(0.13, 2, "0.13"), (0.1, 2, "0.10"), (0.00123, 3, "0.00123"), (1.07, 3, "1.07"),
     (0.9996, 3, "1.00"), (1230, 3, "1.23e+03"), (np.nan, 3, "")],
)  # fmt: skip
def test_values_are_formatted_to_significant_figures(value, digits, expected):
    assert format_significant(value, digits) == expected


def test_a_rounded_mean_is_not_padded_with_zeros():
    assert format_mean_sd(1950, 8.12, is_rounded=True) == "1.95e+03 ± 8.12"
    assert format_mean_sd(1953.4, 8.12, is_rounded=False) == "1,953 ± 8"


@pytest.mark.parametrize("hide_up_to", [0, 20])
@pytest.mark.parametrize("scale", [300, 30_000])
def test_percentages_sum_to_100(hide_up_to, scale):
    random, rule = np.random.default_rng(0), DisclosureRule(hide_up_to)
    for _ in range(100):
        counts = rule.round_counts(random.integers(scale, 3 * scale, random.integers(2, 9)))
        shares = [Decimal(text.removesuffix("%")) for text in format_percentages(counts, rule)]
        step = 1 if hide_up_to and scale == 300 else 0.1
        assert sum(shares) == 100
        assert np.array(shares, float) == pytest.approx(100 * counts / counts.sum(), abs=step)


def test_percentages_are_omitted_if_a_suppressed_level_could_change_them():
    rule = DisclosureRule(20)
    assert format_percentages([300, np.nan], rule) == ["", ""]
    assert format_percentages([30_000, 10_000, np.nan], rule) == ["75.0%", "25.0%", ""]
