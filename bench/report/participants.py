"""The Participants section: flow, baseline characteristics and missing data, as in TRIPOD+AI."""

import pandas as pd

from riskbench.report.baseline_table import add_baseline_tables
from riskbench.report.flow_diagram import STEP_LABELS, draw_flow_diagram
from riskbench.report.page import Page
from riskbench.report.view import ReportView, blank_repeats


def add_participants_section(page: Page, view: ReportView) -> None:
    """Add the flow diagram, the baseline characteristics and the sample sizes to `page`."""
    page.add_section("Participants")
    page.add_list(view.metadata.input_notes)
    flow = view["flow"]
    caption = (
        "Each participant who is excluded from the study or a risk set is counted once, under the "
        "first applicable criterion. One may be counted for several of a model's predictors."
    )
    step = view.results.disclosure.rounding_step
    title = "Participant flow" + f", with counts rounded to the nearest {step}" * (step > 1)
    page.add_figure("flow", draw_flow_diagram(view), flow, caption, title=title)
    format_count = view.results.disclosure.format_rounded_count
    if excluded_rows := view.metadata.left_out:
        page.add_paragraph("Input rows excluded:")
        page.add_list(
            f"{reason}: {format_count(row_count)}" for reason, row_count in excluded_rows.items()
        )
    page.add_heading("Baseline characteristics and missing data")
    add_baseline_tables(page, view)
    if len(shortfalls := view["shortfalls"]):
        display_table = shortfalls.assign(
            reason=shortfalls["reason"].map(view.labels.label_variables),
            people=view.format_counts(shortfalls["people"]),
        )
        caption = "Participants with missing predictors, by model"
        page.add_table(
            "shortfalls",
            shortfalls,
            caption,
            display_table=_format_table(view, display_table),
            collapsed=True,
        )
    page.add_heading("Participants and events in each analysis")
    _add_sample_size_tables(page, view)


def _add_sample_size_tables(page: Page, view: ReportView) -> None:
    keys = ["task", "endpoint"]
    by_size = view.headline.sort_values(["partial", "n"], ascending=[True, False], kind="stable")
    # A suppressed count is positive, so it sorts before a count of 0.
    by_size = by_size.sort_values("n", key=lambda n: n.fillna(1) == 0, kind="stable")
    largest_samples = by_size.drop_duplicates(keys).sort_index()
    table = largest_samples[[*keys, "n", "events"]]
    tasks = dict.fromkeys([*view.metadata.drawn, *view.tasks])
    display_table = pd.DataFrame(index=pd.Index(view.results.endpoints, name="endpoint"))
    for task in tasks:
        task_rows = table[table["task"] == task].set_index("endpoint")
        cells = zip(
            view.format_counts(task_rows["events"]),
            view.format_counts(task_rows["n"]),
            task_rows["n"].isna(),
            strict=True,
        )
        texts = [
            "suppressed" if is_suppressed else f"{events} of {n}"
            for events, n, is_suppressed in cells
        ]
        display_table[task] = pd.Series(texts, task_rows.index, dtype=object)
    page.add_table(
        "people_and_events",
        table.assign(task=table["task"].map(view.metadata.get_task_label)),
        "Number of events and participants analysed, for the model with the largest sample. The "
        "CSV file gives every task.",
        display_table=display_table.rename(
            index=view.labels.by_kind["endpoint"], columns=view.labels.by_kind["task"]
        ).reset_index(names="Endpoint", allow_duplicates=True),
    )
    flow = view["flow"][view["flow"]["task"] != ""]
    cells_by_step = flow.assign(people=view.format_counts(flow["people"])).set_index(
        [*keys, "step"]
    )
    wide = cells_by_step["people"].unstack()[flow["step"].unique()].reset_index()
    caption = "Exclusions from the risk set, by endpoint and reason"
    page.add_table(
        "flow_by_endpoint", flow, caption, display_table=_format_table(view, wide), collapsed=True
    )


def _format_table(view: ReportView, table: pd.DataFrame) -> pd.DataFrame:
    labels = STEP_LABELS | {"people": "participants"}
    table = blank_repeats(view.labels.apply(table), list(table.columns[:1]))
    return table.rename(columns=labels).rename(columns=str.capitalize)
