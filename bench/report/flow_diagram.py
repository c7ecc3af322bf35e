"""The participant flow diagram, from eligibility to the sample of each model."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from riskbench.core.errors import format_names
from riskbench.report.panel_layout import Box, Canvas, truncate_text
from riskbench.report.style import BAND_COLOUR, GREY, RC_PARAMS, TEXT_COLOUR, PlotStyle
from riskbench.report.view import ReportView
from riskbench.scoring.common_sample import SCORED_STEP

IN_STUDY, TRAINING_ONLY = "in the study", "used for training only"
#: Display labels of the steps in the flow table.
STEP_LABELS = {
    "dead": "died",
    "not observed": "follow-up ended",
    "already diagnosed": "prevalent case",
    "excluding code": "exclusion diagnosis",
    SCORED_STEP: "analysed",
}
MAX_REASONS = 10
#: In inches.
WIDTH, TRUNK_X, LINE_HEIGHT, BOX_GAP = 6.4, 0.4, 0.135, 0.14
CHARACTERS_PER_INCH = 16.5


class FlowBox(NamedTuple):
    """A box of the diagram, with its `lines` of text.

    A box `is_branch` if it is beside the trunk, and `is_exclusion` if its people go no further.
    """

    lines: list[str]
    is_branch: bool = False
    is_exclusion: bool = False


@rc_context(RC_PARAMS)
def draw_flow_diagram(view: ReportView) -> Figure:
    """Return the flow of participants to the risk sets of the main task, and to each model."""
    boxes = [*_list_study_boxes(view), *_list_model_boxes(view)]
    canvas, top, trunk_top = Canvas(WIDTH), 0.06, 0.06
    for index, (texts, is_branch, is_exclusion) in enumerate(boxes):
        left, width = (0.9, WIDTH - 1) if is_branch else (0.1, 3.6)
        lines = [
            truncate_text(line, width - 0.15)
            for text in texts
            for line in textwrap.wrap(text, int((width - 0.2) * CHARACTERS_PER_INCH))
        ]
        box = Box(left, top, width, len(lines) * LINE_HEIGHT + 0.12)
        canvas.draw_rectangle(box, "white" if is_exclusion else BAND_COLOUR, GREY)
        for row, line in enumerate(lines):
            canvas.draw_text(left + 0.1, top + 0.06 + (row + 0.5) * LINE_HEIGHT, line)
        if is_branch:
            middle = top + box.height / 2
            canvas.draw_line([(TRUNK_X, trunk_top), (TRUNK_X, middle), (left - 0.03, middle)])
            canvas.draw_markers([left - 0.04, middle], PlotStyle(TEXT_COLOUR, ">"))
        elif index:
            canvas.draw_line([(TRUNK_X, trunk_top), (TRUNK_X, top)])
            canvas.draw_markers([TRUNK_X, top - 0.04], PlotStyle(TEXT_COLOUR, "v"))
        trunk_top = top + box.height / 2 if is_branch else box.bottom
        top = box.bottom + BOX_GAP
    return canvas.to_figure(top - 0.06)


def _list_study_boxes(view: ReportView) -> Iterator[FlowBox]:
    flow = view["flow"]
    enrolment = flow[flow["task"] == ""]
    counts = dict(zip(enrolment["step"], view.format_counts(enrolment["people"]), strict=True))
    if exclusions := [
        f"{step}: {n}" for step, n in counts.items() if step not in (IN_STUDY, TRAINING_ONLY)
    ]:
        yield FlowBox(["Assessed for eligibility"])
        yield FlowBox(["Excluded", *exclusions], True, True)
    yield FlowBox([f"Study population: {counts[IN_STUDY]}"])
    if counts.get(TRAINING_ONLY, "0") != "0":
        yield FlowBox([f"Training set, not evaluated: {counts[TRAINING_ONLY]}"], True, True)
    steps = flow[flow["task"] == view.main_task].groupby("step", sort=False)["people"]
    count_ranges = {str(step): _format_count_range(view, people) for step, people in steps}
    at_risk, endpoints = count_ranges.pop(SCORED_STEP), view.results.endpoints
    scope = ", per endpoint" * (len(endpoints) > 1)
    if reasons := [
        f"{STEP_LABELS.get(step, step)}: {count_range}"
        for step, count_range in count_ranges.items()
        if count_range != "0"
    ]:
        yield FlowBox([f"Excluded from the risk set{scope}", *reasons], True, True)
    subject = view.format_endpoints(endpoints) if not scope else f"{len(endpoints):,} endpoints"
    yield FlowBox(
        [f"At risk{scope}: {at_risk}", f"{view.describe_task(view.main_task)}: {subject}"]
    )


def _list_model_boxes(view: ReportView) -> Iterator[FlowBox]:
    """Yield a box for each model, with the people whom it does not predict. Equal ones merge."""
    flow = view.select_task("flow", view.main_task)
    at_risk = flow[flow["step"] == SCORED_STEP].set_index("endpoint")["people"]
    rows = view.headline[view.headline["task"] == view.main_task]
    models_by_text: dict[tuple[str, ...], list[str]] = {}
    for model in view.results.models:
        predicted = rows[(rows["model"] == model) & (rows["n"].fillna(1) > 0)]
        lines = tuple(_describe_model_sample(view, model, predicted, at_risk))
        models_by_text.setdefault(lines, []).append(view.labels.get("model", model))
    for lines, labels in models_by_text.items():
        yield FlowBox([format_names(labels, 30), *lines], True)


def _describe_model_sample(
    view: ReportView, model: str, rows: pd.DataFrame, at_risk: "pd.Series[int]"
) -> Iterator[str]:
    """Describe `model`, from its headline `rows` and the size of each endpoint's risk set."""
    if rows.empty:
        yield "No prediction for any participant"
        return
    if len(rows) < (endpoint_count := int((at_risk.fillna(1) > 0).sum())):
        yield (
            f"Predicts {len(rows):,} of {endpoint_count:,} endpoints: "
            + view.format_endpoints(rows["endpoint"], 5)
        )
    if not rows["partial"].any():
        yield "Analysed: everyone at risk"
        return
    # The size of a sample with few cases is suppressed, however large it is.
    rows, scope = rows.dropna(subset="n"), ", per endpoint" * (len(rows) > 1)
    omitted = (rows["endpoint"].map(at_risk) - rows["n"]).astype(float)
    if rows.empty or omitted.isna().any():
        yield "Analysed: part of those at risk (counts are suppressed)"
    else:
        yield f"Analysed{scope}: {_format_count_range(view, rows['n'])}"
        # These are differences of rounded counts, which hide a difference below the rounding step.
        step = view.results.disclosure.rounding_step
        count = _format_count_range(view, omitted) if omitted.max() else f"fewer than {step}"
        yield f"Excluded for lack of a prediction{scope}: {count}"
    shortfalls = view["shortfalls"][view["shortfalls"]["model"] == model]
    shortfalls = shortfalls.sort_values("people", ascending=False, kind="stable")
    if len(shortfalls):
        yield "Missing or out-of-range predictors, among all validation participants:"
    shown = shortfalls[:MAX_REASONS]
    for reason, count in zip(shown["reason"], view.format_counts(shown["people"]), strict=True):
        yield f"− {view.labels.label_variables(reason)}: {count}"
    if len(shortfalls) > len(shown):
        yield "− further reasons, in the table of missing predictors"


def _format_count_range(view: ReportView, people: "pd.Series[float]") -> str:
    """Return the range of the counts `people` across endpoints. NA is a suppressed count."""
    limits = people.astype(float).fillna(0.5).agg(["min", "max"])
    min_text, max_text = view.format_counts(limits.mask(limits == 0.5))
    if min_text == max_text or limits["max"] == 0.5:
        return max_text
    return f"up to {max_text}" if limits["min"] < 1 else f"{min_text} to {max_text}"
