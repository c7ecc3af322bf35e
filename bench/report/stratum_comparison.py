"""Comparisons with the reference model within strata, and tests of heterogeneity across them."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pandas as pd

from riskbench.core.errors import format_names
from riskbench.report import ranking
from riskbench.report.reference import describe_verdicts, tabulate_verdicts
from riskbench.report.view import ReportView
from riskbench.scoring.scorer import OVERALL_STRATUM

MAX_NAMED_ENDPOINTS = 5
HETEROGENEITY_COLUMNS = ["model", "reference", "task", "endpoint", "variable", "metric", "p_value"]


class StratumComparison(NamedTuple):
    """Each model's comparison with the reference model, within the strata of one variable.

    Attributes:
        differences: The paired differences, with their significance tests.
        verdicts: A row per task, model and stratum, with the columns of `tabulate_verdicts`.
    """

    differences: pd.DataFrame
    verdicts: pd.DataFrame


def select_stratum_rows(view: ReportView, table: str) -> pd.DataFrame:
    """Return the stratified rows of `table`, with their variable (`column`) and level (`group`)."""
    rows = view[table]
    rows = rows[(rows["stratum"] != OVERALL_STRATUM) & rows["task"].isin(view.curve_tasks)]
    parts = {name: name.partition("=") for name in rows["stratum"].unique()}
    return rows.assign(
        column=rows["stratum"].map({name: part[0] for name, part in parts.items()}),
        group=rows["stratum"].map({name: part[2] for name, part in parts.items()}),
    )


def list_strata(view: ReportView) -> list[str]:
    """Return the names of all strata, with the levels of each variable in their own order."""
    rows = view["metrics"]
    # Only these rows are exported for empty strata too, so their order is complete.
    is_complete = (rows["metric"] == view.metadata.headline) & rows["task"].isin(view.curve_tasks)
    return list(rows.loc[is_complete, "stratum"].unique())


def compare_within_strata(view: ReportView) -> dict[str, StratumComparison]:
    """Return the comparison for each stratification variable of `view`.

    Holm's adjustment is across both the variable's strata and the endpoints.
    """
    paired = select_stratum_rows(view, "comparisons")
    paired = paired[
        (paired["reference"] == view.reference) & ~paired["model"].isin(view.oracle_models)
    ]
    comparisons = {}
    for variable, rows in paired.groupby("column", sort=False):
        order = {"task": view.curve_tasks, "model": view.results.models}
        order["stratum"] = list_strata(view)
        indices = {key: rows[key].map(names.index) for key, names in order.items()}
        rows = rows.loc[pd.DataFrame(indices).sort_values(list(order), kind="stable").index]
        differences = ranking.add_difference_tests(rows)
        keys = ["task", "model", "reference", "group", "stratum"]
        comparisons[str(variable)] = StratumComparison(
            differences, tabulate_verdicts(differences, keys)
        )
    return comparisons


def select_heterogeneity_tests(view: ReportView, variable: str, task: str) -> pd.DataFrame:
    """Return the tests of whether the headline metric varies across the strata of `variable`.

    A row tests a model's own value if its `reference` is blank, and otherwise its difference from
    the reference model. `p_holm` is adjusted across endpoints. Undefined tests are omitted.
    """
    rows = view.select_task("heterogeneity", task)
    rows = rows.reindex(columns=rows.columns.union(HETEROGENEITY_COLUMNS, sort=False))
    rows = rows[
        (rows["variable"] == variable)
        & (rows["metric"] == view.metadata.headline)
        & rows["reference"].isin(["", view.reference])
    ].dropna(subset="p_value")
    families = [rows["model"], rows["reference"]]
    return rows.assign(p_holm=ranking.adjust_p_values(rows["p_value"].astype(float), families))


def describe_comparisons(
    view: ReportView, comparisons: dict[str, StratumComparison]
) -> Iterator[tuple[str, list[str]]]:
    """Yield an introduction and any sentences by model for each variable of `comparisons`.

    The verdicts of single strata are given only where the difference varies between strata, or
    where that is not tested. Otherwise they would suggest subgroup effects that are due to chance.
    """
    for variable, (_, verdicts) in comparisons.items():
        task, sentences = verdicts["task"].iloc[0], []
        tests = select_heterogeneity_tests(view, variable, task)
        tests = tests[tests["reference"] == view.reference]
        p_values = tests.groupby("model")["p_holm"].min()
        is_homogeneous = p_values >= ranking.SIGNIFICANCE_LEVEL
        is_listed = (verdicts["task"] == task) & ~verdicts["model"].isin(
            p_values.index[is_homogeneous]
        )
        for model, rows in verdicts[is_listed].groupby("model", sort=False):
            clauses = [
                _describe_heterogeneity(view, tests[tests["model"] == model]),
                *describe_verdicts(rows, "stratum", partial(view.labels.get, "stratum"), "in"),
            ]
            sentences.append(f"{view.labels.get('model', str(model))}: {'; '.join(clauses)}.")
        introduction = (
            f"{view.metric_name} compared with {view.reference_label}, in strata of "
            f"{view.labels.get('variable', variable)}, {view.describe_task(task)}:"
        )
        if models := [name for name in view.results.models if is_homogeneous.get(name, False)]:
            introduction += (
                " the difference shows no significant heterogeneity for "
                f"{format_names(view.labels.get_all('model', models))} "
                f"({_format_smallest_p(tests[tests['model'].isin(models)])})."
            )
        yield introduction, sentences


def _format_smallest_p(tests: pd.DataFrame) -> str:
    name = "smallest " * (len(tests) > 1) + "adjusted " * (tests["endpoint"].nunique() > 1)
    return f"{name}p {ranking.format_p_value(tests['p_holm'].min(), '= ')}"


def _describe_heterogeneity(view: ReportView, tests: pd.DataFrame) -> str:
    if tests.empty:
        may_be_suppressed = view.results.disclosure.hide_up_to > 0
        return "heterogeneity is not tested" + ", or its test is suppressed" * may_be_suppressed
    significant = tests[tests["p_holm"] < ranking.SIGNIFICANCE_LEVEL].sort_values("p_holm")
    endpoints = view.format_endpoints(significant["endpoint"], MAX_NAMED_ENDPOINTS)
    subject = f" for {endpoints}" * (len(view.results.endpoints) > 1)
    return f"the difference varies between strata{subject} ({_format_smallest_p(tests)})"
