"""Table 1: baseline characteristics, overall and by outcome."""

from collections.abc import Collection, Iterator

import pandas as pd

from riskbench.disclosure.precision import (
    SIGNIFICANT_DIGITS,
    count_decimals,
    format_mean_sd,
    format_percentages,
    format_significant,
)
from riskbench.report.characteristics import COLUMNS, QUARTILE_COLUMNS
from riskbench.report.outcome_groups import HAS_EVENT
from riskbench.report.page import Page
from riskbench.report.view import ReportView

#: With more endpoints than this, the page splits the table by only one of them.
MAX_SPLIT_TABLES = 3
MISSING_LABEL = "Missing"
CAPTION = (
    "Values are unweighted: median (IQR), or n (% of those with a value). Missing includes values "
    "coded as unknown and participants to whom a variable does not apply."
)


def add_baseline_tables(page: Page, view: ReportView) -> None:
    """Add the characteristics by outcome to `page`, and those of the whole study population."""
    table, endpoints = _get_characteristics(view), select_split_endpoints(view)
    is_overall = table["endpoint"] == ""
    suppression_note = (
        " Quartiles of small groups, and groups of few participants, are suppressed. Percentages "
        "are based on the counts as shown."
    ) * bool(view.results.settings.hide_up_to)
    for endpoint in endpoints:
        rows = table[table["endpoint"] == endpoint]
        other_endpoints_note = (
            " `riskbench report --endpoints` splits it by another endpoint, and "
            "data/characteristics.csv gives them all."
        ) * (len(endpoints) < table.loc[~is_overall, "endpoint"].nunique())
        page.add_table(
            "characteristics_by_outcome" + f"_{endpoint}" * (len(endpoints) > 1),
            pd.concat([table[is_overall], rows]).drop(columns=["mean", "sd"]),
            f"Baseline characteristics by outcome: {view.labels.get('endpoint', endpoint)}, "
            f"{view.describe_task(rows['task'].iloc[0])}. No event includes death and censoring "
            "before the horizon. Participants with a prevalent diagnosis, or of the other sex, are "
            f"not at risk. Any training set is included. {CAPTION}{suppression_note}"
            + other_endpoints_note,
            display_table=format_characteristics(view, endpoint),
        )
    page.add_table(
        "characteristics",
        table[is_overall].drop(columns=["task", "endpoint", "outcome", "n"]),
        "Characteristics of the study population, with means and SDs"
        + f". {CAPTION}{suppression_note}" * (not endpoints),
        display_table=format_characteristics(view),
        collapsed=bool(endpoints),
    )


def select_split_endpoints(view: ReportView) -> list[str]:
    """Return the endpoints whose outcomes split the table.

    Of more than `MAX_SPLIT_TABLES`, it is the one with the most events that the reference predicts.
    """
    table = _get_characteristics(view)
    event_counts = table[table["outcome"] == HAS_EVENT].groupby("endpoint", sort=False)["n"].first()
    if len(event_counts) <= MAX_SPLIT_TABLES:
        return list(event_counts.index)
    predicted = view.headline[view.headline["model"] == view.reference].dropna(subset="value")
    candidates = event_counts[event_counts.index.isin(predicted["endpoint"])]
    return [str((candidates if len(candidates) else event_counts).idxmax())]


def format_characteristics(view: ReportView, endpoint: str = "") -> pd.DataFrame:
    """Return Table 1 as text, with a column for each outcome of `endpoint`, or else with means."""
    table = _get_characteristics(view)
    overall = table[table["endpoint"] == ""]
    shown = table[table["endpoint"].isin(["", endpoint])]
    fractional = set(shown.loc[(shown[QUARTILE_COLUMNS] % 1 > 0).any(axis="columns"), "variable"])
    size = view.format_counts(pd.Series([view.metadata.people], dtype=float))[0]
    columns = {f"Overall (n={size})": dict(_iter_cells(view, overall, fractional))}
    if endpoint:
        for outcome, rows in table[table["endpoint"] == endpoint].groupby("outcome", sort=False):
            header = f"{str(outcome).capitalize()} (n={rows['n'].iloc[0]:,})"
            columns[header] = dict(_iter_cells(view, rows, fractional))
    else:
        is_rounded = view.results.settings.hide_up_to > 0
        means = overall.dropna(subset="mean")[["variable", "mean", "sd"]].itertuples(index=False)
        columns["Mean ± SD"] = {
            (variable, ""): format_mean_sd(mean, sd, is_rounded=is_rounded)
            for variable, mean, sd in means
        }
    overall_cells = next(iter(columns.values()))
    keys = [
        (variable, level)
        for (variable, level), cell in overall_cells.items()
        if (cell if level is not None else cell != "0" or overall_cells.get((variable, "")) == "")
    ]
    levels = [
        MISSING_LABEL if level is None else level and view.labels.get("stratum", f"{name}={level}")
        for name, level in keys
    ]
    variables = pd.Series(view.labels.get_all("variable", (name for name, _ in keys)), dtype=object)
    return pd.DataFrame(
        {
            "Characteristic": variables.mask(variables.duplicated(), ""),
            "Level": levels,
            **{header: [cells.get(key) for key in keys] for header, cells in columns.items()},
        }
    )


def _get_characteristics(view: ReportView) -> pd.DataFrame:
    """Return the table with all `COLUMNS`, some of which a stored report may lack."""
    table = view["characteristics"].reindex(columns=COLUMNS)
    labels = {name: table[name].astype(object).fillna("") for name in ("endpoint", "outcome")}
    return table.assign(**labels)


def _iter_cells(
    view: ReportView, rows: pd.DataFrame, fractional: Collection[str]
) -> Iterator[tuple[tuple[str, str | None], str]]:
    """Yield one group's cells by variable and level. The level of a missing count is None.

    Only the variables in `fractional` have decimals.
    """
    disclosure, levels = view.results.disclosure, rows["level"].tolist()
    counts, missing_counts = (view.format_counts(rows[name]) for name in ("people", "missing"))
    people = rows["people"].astype(float).to_numpy()
    quartiles = rows[QUARTILE_COLUMNS].to_numpy(float).tolist()
    for key, indices in rows.groupby("variable", sort=False).indices.items():
        variable, first = str(key), int(indices[0])
        if levels[first]:
            percentages = format_percentages(people[indices].tolist(), disclosure)
            for index, percentage in zip(map(int, indices), percentages, strict=True):
                yield (
                    (variable, levels[index]),
                    counts[index] + f" ({percentage})" * bool(percentage),
                )
        else:
            options = disclosure.hide_up_to > 0, variable in fractional
            yield (variable, ""), _format_quartiles(quartiles[first], *options)
        yield (variable, None), missing_counts[first]


def _format_quartiles(quartiles: list[float], is_rounded: bool, is_fractional: bool) -> str:
    """Return "median (Q1 to Q3)", to the decimals that give the largest three figures."""
    known = [value for value in quartiles if not pd.isna(value)]
    if not known:
        return ""
    decimals = count_decimals(max(map(abs, known)), SIGNIFICANT_DIGITS)
    if not is_fractional:
        decimals = min(decimals, 0)
    texts = [
        format_significant(value)
        if decimals < 0 and is_rounded
        else f"{value:,.{max(decimals, 0)}f}"
        for value in known
    ]
    return texts[0] if len(texts) == 1 else f"{texts[1]} ({texts[0]} to {texts[2]})"
