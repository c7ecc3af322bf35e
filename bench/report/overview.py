"""The table that opens a run's report: each model's performance, against the reference model."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from riskbench.report import ranking
from riskbench.report.page import Page
from riskbench.report.set_summaries import (
    ESTIMATE_COLUMNS,
    describe_limits,
    format_columns,
    join_calibration,
    join_estimates,
    list_columns,
    refine_limits,
    summarize_sets,
)
from riskbench.report.view import ReportView, blank_repeats, fill_limits
from riskbench.scoring.common_sample import (
    TASK_ENDPOINT,
    format_sample_size,
    select_comparison_sets,
)
from riskbench.scoring.overview import SET_KEYS

#: The opening table has the first task, and further tasks that fit in this many rows.
MAX_OVERVIEW_ROWS = 12
UPPER_BOUND_MARKS = {True: " (upper bound)", False: ""}


def tabulate_endpoints(view: ReportView) -> pd.DataFrame:
    """Return the estimates behind `tabulate_overview`: a row per task, set, model and endpoint.

    Comparison set 1 is that of the reference model. Any other model is listed only in its first
    set, with the reference if that is a member.
    """
    others = [name for name in view.results.models if name != view.reference]
    rows = view.headline_samples[view.headline_samples["task"].isin(view.tasks)]
    rows = select_comparison_sets(rows, unranked=others)
    first_sets = rows.groupby(["task", "model"])["comparison_set"].transform("min")
    rows = rows[(rows["comparison_set"] == first_sets) | (rows["model"] == view.reference)]
    keys = ["model", *TASK_ENDPOINT]
    paired = view.differences[view.differences["reference"] == view.reference]
    rows = join_estimates(join_calibration(rows, view.samples), paired, "difference", keys)
    tests = paired[[*keys, "p_holm", "n"]].rename(columns={"n": "n_paired"})
    return _sort_rows(view, rows.merge(tests, "left", keys))


def tabulate_overview(view: ReportView, endpoint_rows: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return a row for each ranking task, comparison set and model, as in `overview.csv`.

    Args:
        view: The run's results.
        endpoint_rows: The result of `tabulate_endpoints`, if it is already computed.

    Returns:
        The columns of `refine_limits`; the `endpoint` and its `events`, if there is only one; the
        mean paired `difference` from the `reference`, if every endpoint has one; the smallest
        `p_holm`; and the numbers of endpoints that are significantly `better` and `worse`.
    """
    rows = tabulate_endpoints(view) if endpoint_rows is None else endpoint_rows
    table = refine_limits(view, summarize_sets(rows), rows, "mean")
    columns = list_columns("difference")
    differences = rows[columns].set_axis(ESTIMATE_COLUMNS, axis="columns")
    rows = rows.copy()
    rows[columns] = fill_limits(differences, -1, 1).to_numpy(float)
    is_significant = rows["p_holm"] < ranking.SIGNIFICANCE_LEVEL
    groups = rows.assign(
        better=is_significant & (rows["difference"] > 0),
        worse=is_significant & (rows["difference"] < 0),
    ).groupby(SET_KEYS, sort=False)
    paired = groups.agg(
        **{name: (name, "mean") for name in columns},
        p_holm=("p_holm", "min"),
        better=("better", "sum"),
        worse=("worse", "sum"),
        n_paired_min=("n_paired", "min"),
        n_paired_max=("n_paired", "max"),
    ).astype({"better": "Int64", "worse": "Int64"})
    is_single = table["endpoints"] == 1
    table = table.assign(
        endpoint=groups["endpoint"].first().where(is_single, ""),
        events=groups["events"].first().where(is_single),
        reference=view.reference,
    )
    has_differences = groups["difference"].count() == table["endpoints"]
    paired_rows = rows[[*SET_KEYS, "endpoint"]].join(differences)
    paired_rows = paired_rows.assign(reference=view.reference, is_common=False)
    table = refine_limits(view, table.join(paired[has_differences]), paired_rows, "difference")
    return table.reset_index()


def format_overview(view: ReportView, table: pd.DataFrame) -> pd.DataFrame:
    """Return rows of `tabulate_overview` as text, without the columns that would be blank."""
    is_single, labelled = table["endpoints"] == 1, view.labels.apply(table)
    is_reference = table["model"] == view.reference
    mean, median = ("", "") if is_single.all() else ("Mean ", "Median ")
    differences = pd.Series(format_columns(table, "difference", "+z.3f"), table.index, object)
    sizes, paired_sizes = (
        pd.Series(
            list(map(format_sample_size, table[f"{n}_min"], table[f"{n}_max"])), table.index, object
        )
        for n in ("n", "n_paired")
    )
    counts = [
        "" if pd.isna(better) else f"{better} / {worse}"
        for better, worse in zip(table["better"], table["worse"], strict=True)
    ]
    tests = (
        {"p": table["p_holm"].map(ranking.format_p_value)}
        if is_single.all()
        else {"Endpoints higher / lower": counts}
    )
    columns = {
        "Task": labelled["task"],
        "Set": table["comparison_set"],
        "Endpoint": labelled["endpoint"].where(
            is_single, table["endpoints"].map("{:,} endpoints".format)
        ),
        "Model": labelled["model"] + table["model"].isin(view.oracle_models).map(UPPER_BOUND_MARKS),
        f"{mean}{view.metric_name} (95% CI)": format_columns(table, "mean", ".3f"),
        f"Difference from {view.reference_label} (95% CI)": differences.mask(
            is_reference & (len(view.results.models) > 1), "Reference"
        ),
        **tests,
        f"{median}O/E (95% CI)": format_columns(table, "median_oe_ratio"),
        "n": sizes,
        "Events": view.format_counts(table["events"]) if is_single.all() else "",
        "n (difference)": paired_sizes.mask(paired_sizes == sizes, ""),
    }
    display_table = blank_repeats(pd.DataFrame(columns), ["Task", "Set", "Endpoint"])
    display_table = display_table.drop(columns="Set")
    return display_table.loc[:, (display_table != "").any()]


def add_overview_table(page: Page, view: ReportView, endpoint_rows: pd.DataFrame) -> None:
    """Add the opening table to `page`, from the `endpoint_rows` of `tabulate_endpoints`."""
    table = tabulate_overview(view, endpoint_rows)
    last_rows = table.index.to_series().groupby(table["task"]).transform("max")
    shown = table[(last_rows < MAX_OVERVIEW_ROWS) | (last_rows == last_rows.min())]
    sentences = ["O/E is the ratio of observed to expected events."]
    if (shown["comparison_set"] > 1).any():
        sentences.append(
            "Models are comparable only within a block of rows, which share their endpoints and "
            "participants."
        )
    elif len(view.results.models) > 1:
        sentences.append("A task's models are evaluated on the same n participants.")
    if (shown["endpoints"] > 1).any():
        sentences.append(describe_limits(shown))
    if shown["difference"].notna().any():
        sentences.append(
            "Differences are paired, among participants with predictions from both models"
            + "; tests have Holm's adjustment across endpoints" * (len(view.results.endpoints) > 1)
            + "."
        )
    if len(shown) < len(table):
        sentences.append("The CSV file gives the other tasks.")
    page.add_table(
        "overview", table.round(6), " ".join(sentences), display_table=format_overview(view, shown)
    )


def add_endpoint_table(page: Page, view: ReportView, endpoint_rows: pd.DataFrame) -> None:
    """Add the opening table's values for each endpoint to `page`, if it has any mean."""
    rows = endpoint_rows
    if not rows.duplicated(SET_KEYS).any():
        return
    order = pd.Index(view.results.endpoints).get_indexer(pd.Index(rows["endpoint"]))
    rows = rows.assign(task_index=rows["task"].map(view.tasks.index), order=order)
    rows = rows.sort_values(["task_index", "comparison_set", "order"], kind="stable")
    renamed = dict(zip(ESTIMATE_COLUMNS, list_columns("mean"), strict=True))
    renamed |= {name: f"median_{name}" for name in list_columns("oe_ratio")}
    cells = rows.rename(columns=renamed).assign(
        **dict.fromkeys(("n_min", "n_max"), rows["n"]),
        **dict.fromkeys(("n_paired_min", "n_paired_max"), rows["n_paired"]),
        better=None,
        worse=None,
        endpoints=1,
    )
    columns = [*SET_KEYS, "endpoint", *renamed, *list_columns("difference"), "p_holm"]
    page.add_table(
        "overview_by_endpoint",
        rows[[*columns, "n", "events", "n_paired"]].assign(reference=view.reference),
        "The opening table by endpoint. P-values have Holm's adjustment across endpoints",
        display_table=format_overview(view, cells),
        collapsed=True,
    )


def _sort_rows(view: ReportView, rows: pd.DataFrame) -> pd.DataFrame:
    """Sort by task and comparison set, and then with the reference before the other models."""
    models = [view.reference, *view.results.models]
    order: dict[str, Callable[[Any], int]] = {
        "task": view.tasks.index,
        "comparison_set": int,
        "model": models.index,
    }
    return rows.sort_values(
        list(order), key=lambda column: column.map(order[str(column.name)]), kind="stable"
    ).reset_index(drop=True)
