"""A run's results after disclosure control, which are the only input of its report."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from riskbench.disclosure import risk_curves, small_counts, thresholds
from riskbench.disclosure.heterogeneity import redact_heterogeneity
from riskbench.disclosure.model_details import redact_model_details
from riskbench.disclosure.redaction import Redactor
from riskbench.disclosure.rules import DisclosureRule
from riskbench.disclosure.settings import ReportSettings
from riskbench.disclosure.settings_allowlist import PRIVATE
from riskbench.disclosure.small_counts import (
    CURVE_COLUMNS,
    GROUP_COLUMNS,
    DisclosableGroups,
    redact_head_to_head,
    redact_metrics,
)
from riskbench.report import characteristics
from riskbench.report.metadata import TEXT_COLUMNS, RunMetadata
from riskbench.scoring.common_sample import TASK_ENDPOINT, mark_partial
from riskbench.scoring.influence import InfluenceSums
from riskbench.scoring.metric_registry import RANKING_METRICS
from riskbench.scoring.scorer import NOT_PROSPECTIVE, OVERALL_STRATUM
from riskbench.scoring.tables import CURVES, complete_tables

RARE_ENDPOINT = "(rare endpoint)"
RARE_ENDPOINTS_OMITTED = "Endpoints that are named after a rare code of the data are omitted."
NOTES_OMITTED = "Notes that may hold counts, ids, paths or rare names are only in run.json."
#: The tables of which only the unstratified rows of the plotted tasks are exported.
PLOTTED_TABLES = tuple(dict.fromkeys([*CURVES, *thresholds.TABLES, "head_to_head_thresholds"]))
COLUMN_TYPES = {
    **dict.fromkeys(("n", "events", "people", "missing"), "Int64"),
    **dict.fromkeys(
        (*small_counts.ESTIMATE_COLUMNS, "p_value", "statistic", "threshold"), "float64"
    ),
    "partial": "bool",
}


@dataclass(frozen=True, eq=False)
class RedactedResults:
    """The metadata and tables of a run, in a form that may be exported.

    Attributes:
        metadata: The run's metadata. Counts are rounded, and None where suppressed.
        settings: The report settings. `hide_up_to` is 0 for a simulated cohort.
        tables: The result tables by name, with small counts suppressed.
        influence: The run's influence sums, if available. They alone are not redacted: a report
            reads them only through an `IntervalStore`, and never saves them.
    """

    metadata: RunMetadata
    settings: ReportSettings
    tables: Mapping[str, pd.DataFrame]
    influence: InfluenceSums = field(default_factory=InfluenceSums)

    @classmethod
    def from_tables(
        cls, tables: Mapping[str, pd.DataFrame], metadata: RunMetadata, settings: ReportSettings
    ) -> Self:
        """Apply the disclosure control of `settings` to a run's exact `tables` and `metadata`."""
        settings = replace(settings, hide_up_to=0) if metadata.simulated else settings
        disclosure = DisclosureRule(settings.hide_up_to)
        redacted_tables = {
            **_redact_result_tables(complete_tables(tables), metadata, disclosure),
            "characteristics": characteristics.redact_characteristics(
                metadata.characteristics, disclosure
            ),
            "flow": _round_counts(_select_flow_rows(tables["flow"], metadata), disclosure),
            "shortfalls": _round_counts(tables["shortfalls"], disclosure),
            "balance": _redact_balance(tables["balance"], metadata, disclosure),
            **redact_model_details(tables, metadata.settings, disclosure),
        }

        def round_count(exact_count: float) -> Any:
            return (
                None
                if disclosure.is_small(exact_count)
                else int(disclosure.round_counts(exact_count))
            )

        public_metadata = replace(
            metadata,
            people=round_count(metadata.people),
            effective_size=metadata.effective_size and round_count(metadata.effective_size),
            left_out={
                reason: round_count(row_count) for reason, row_count in metadata.left_out.items()
            },
        )
        return cls(public_metadata, settings, redacted_tables).redact_identifiers()

    def redact_identifiers(self) -> Self:
        """Return a copy without rare endpoints, and with only the public part of each note."""
        metadata, disclosure = self.metadata, self.disclosure
        rare_names = {
            name for name, count in metadata.name_counts.items() if disclosure.is_rare(count)
        }
        tables = _drop_endpoints(self.tables, self.endpoints, rare_names)
        public_settings = [
            f"{name}={text}"
            for key, text in metadata.settings.items()
            for name in (key, key.rpartition(".")[2])
            if PRIVATE not in text
        ]
        variables = [variable["variable"] for variable in metadata.characteristics]
        redactor = Redactor(
            disclosure.hide_up_to > 0,
            {*self.models, *self.endpoints, *metadata.tasks, *variables, *public_settings},
            rare_names | (set(metadata.private_terms) - {*self.models, *self.endpoints}),
            metadata.public_texts,
            rare_names.intersection(self.endpoints),
        )
        for name, table in tables.items():
            for column in table.columns.intersection(TEXT_COLUMNS):
                texts = {text: redactor.redact_text(text) for text in table[column].unique()}
                if column == "step":
                    texts = _deduplicate_labels(texts)
                tables[name] = table = table.assign(**{column: table[column].map(texts)})
        reasons = _deduplicate_labels(
            {reason: redactor.redact_text(reason) for reason in metadata.left_out}
        )
        input_notes = _redact_notes(metadata.input_notes, redactor)
        input_notes += [RARE_ENDPOINTS_OMITTED] * (not rare_names.isdisjoint(self.endpoints))
        public_endpoints = set(self.endpoints) - rare_names
        specification = metadata.get_specification().redact_names(
            disclosure, redactor, public_endpoints
        )
        public_metadata = replace(
            metadata,
            specification=specification.to_record(),
            left_out={reasons[reason]: count for reason, count in metadata.left_out.items()},
            model_notes={
                model: _redact_notes(notes, redactor)
                for model, notes in metadata.model_notes.items()
            },
            input_notes=input_notes,
            characteristics=[],
            public_texts={},
            private_terms=[],
            name_counts={},
        )
        return replace(
            self,
            metadata=public_metadata,
            tables={name: cast_columns(t) for name, t in tables.items()},
        )

    @property
    def disclosure(self) -> DisclosureRule:
        return DisclosureRule(self.settings.hide_up_to)

    @cached_property
    def models(self) -> list[str]:
        return list(self.tables["metrics"]["model"].unique())

    @cached_property
    def endpoints(self) -> list[str]:
        return list(self.tables["metrics"]["endpoint"].unique())

    def select_subset(self, endpoints: Sequence[str] | None, models: Sequence[str] | None) -> Self:
        """Return a copy restricted to `endpoints` and `models`. None selects all."""
        requested = {"endpoint": endpoints, "model": models, "reference": models}
        tables = dict(self.tables)
        for name, table in tables.items():
            for column, names in requested.items():
                if names is not None and column in table:
                    tables[name] = table = table[table[column].isin([*names, ""])]
        notes = self.metadata.model_notes.items()
        selected_notes = {
            model: model_notes for model, model_notes in notes if models is None or model in models
        }
        return replace(
            self, metadata=replace(self.metadata, model_notes=selected_notes), tables=tables
        )


def cast_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the dtypes of `COLUMN_TYPES` and a default index.

    The dtypes are then the same whether it is empty, has suppressed counts or was read from a file.
    """
    types = {name: dtype for name, dtype in COLUMN_TYPES.items() if name in table}
    return table.astype(types).reset_index(drop=True)


def _drop_endpoints(
    tables: Mapping[str, pd.DataFrame], endpoints: Sequence[str], rare_names: set[str]
) -> dict[str, pd.DataFrame]:
    """Drop the rows of endpoints in `rare_names`. If that is all `endpoints`, one stays unnamed."""
    unnamed = dict.fromkeys(endpoints[:1], RARE_ENDPOINT) if rare_names >= set(endpoints) else {}
    remaining = dict(tables)
    for name, table in tables.items():
        if "endpoint" in table:
            renamed = table.assign(endpoint=table["endpoint"].replace(unnamed))
            remaining[name] = renamed[~renamed["endpoint"].isin(rare_names)]
    return remaining


def _deduplicate_labels(public_texts: Mapping[str, str]) -> dict[str, str]:
    """Keep labels distinct where several have the same public text."""
    occurrences, numbered = Counter[str](), {}
    for text, public_text in public_texts.items():
        occurrences[public_text] += 1
        numbered[text] = public_text + f" ({occurrences[public_text]})" * (
            occurrences[public_text] > 1
        )
    return numbered


def _redact_notes(notes: Sequence[str], redactor: Redactor) -> list[str]:
    is_any_omitted = not all(redactor.redact_notes([note]) for note in notes)
    return redactor.redact_notes(notes) + [NOTES_OMITTED] * is_any_omitted


def _redact_result_tables(
    tables: Mapping[str, pd.DataFrame], metadata: RunMetadata, disclosure: DisclosureRule
) -> dict[str, pd.DataFrame]:
    metrics, incidence = tables["metrics"], _select_plotted_rows(tables["incidence"], metadata)
    is_headline = metrics["metric"] == metadata.headline
    is_drawn = metrics["task"].isin(metadata.drawn)
    is_main = metrics["metric"].isin([*RANKING_METRICS, "oe_ratio"]) | is_drawn
    metrics = metrics[(is_headline & is_drawn) | (is_main & (metrics["n"] > 0))]
    metrics = mark_partial(metrics, tables["flow"])
    open_groups = DisclosableGroups(
        [metrics, incidence, tables["head_to_head"]], metadata.drawn, disclosure
    )
    paired, common = (
        table[(table["metric"] == metadata.headline) & (table["n"] > 0)]
        for table in (tables["comparisons"], _select_plotted_rows(tables["head_to_head"], metadata))
    )
    tests = tables["heterogeneity"]
    tests = tests[(tests["metric"] == metadata.headline) | tests["task"].isin(metadata.drawn)]
    headline = _select_plotted_rows(metrics[metrics["metric"] == metadata.headline], metadata)
    redacted_tables = {
        "metrics": redact_metrics(metrics, disclosure, open_groups),
        "comparisons": redact_metrics(paired, disclosure),
        "head_to_head": redact_head_to_head(tables["head_to_head"], disclosure, open_groups),
        "incidence": redact_metrics(incidence, disclosure, open_groups),
    }
    # The label of a rare group may identify a person.
    sizes = tables["metrics"].groupby("stratum")["n"].max().drop(OVERALL_STRATUM, errors="ignore")
    if disclosure.hide_up_to:
        rare = sizes.index[sizes <= disclosure.hide_up_to]
        redacted_tables = {
            name: table[~table["stratum"].isin(rare)].copy()
            for name, table in redacted_tables.items()
        }
    redacted_tables["heterogeneity"] = redact_heterogeneity(
        tests, tables["metrics"], tables["comparisons"], disclosure
    )
    plotted = {name: _select_plotted_rows(tables[name], metadata) for name in PLOTTED_TABLES}
    redacted_tables |= _redact_plotted_tables(plotted, headline, common, open_groups, disclosure)
    for table in redacted_tables.values():
        if "note" in table and disclosure.hide_up_to:
            unmarked = table["task"].isin(metadata.not_prospective) & (
                table["note"] == disclosure.suppression_note
            )
            table.loc[unmarked, "note"] = f"{disclosure.suppression_note}; {NOT_PROSPECTIVE}"
    return redacted_tables


def _redact_plotted_tables(
    tables: Mapping[str, pd.DataFrame],
    headline: pd.DataFrame,
    common: pd.DataFrame,
    open_groups: DisclosableGroups,
    disclosure: DisclosureRule,
) -> dict[str, pd.DataFrame]:
    """Return the redacted curves and threshold tables, from the exact rows of `PLOTTED_TABLES`.

    `headline` and `common` have the headline metric on each model's own sample and the common one.
    """
    ranked = _replace_with_common_sample(headline, common, common)
    ranked = ranked[~small_counts.has_small_count(ranked, disclosure)]
    model_groups, common_groups, ranked_groups = (
        rows[["model", *GROUP_COLUMNS]]
        for rows in (
            headline[open_groups.match_rows(headline)],
            common[open_groups.match_rows(common)],
            ranked,
        )
    )
    # Threshold metrics are exported on one sample only: the common one, if it is disclosable.
    cells = pd.MultiIndex.from_frame(common_groups[TASK_ENDPOINT])
    threshold_tables = dict(tables)
    for name in ("thresholds", "decision"):
        rows = tables[f"head_to_head_{name}"]
        rows = rows[pd.MultiIndex.from_frame(rows[TASK_ENDPOINT]).isin(cells)]
        threshold_tables[name] = _replace_with_common_sample(tables[name], rows, rows)
    threshold_redactor = thresholds.ThresholdRedactor(threshold_tables, disclosure, open_groups)

    def redact_curves(
        redact: Callable[[pd.DataFrame, DisclosureRule, pd.DataFrame], pd.DataFrame],
        curves: pd.DataFrame,
        groups: pd.DataFrame,
    ) -> pd.DataFrame:
        return redact(curves, disclosure, groups) if len(curves) else curves

    def redact_decision_curves(points: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
        points = threshold_redactor.filter_decision_points(points, groups)
        return redact_curves(small_counts.redact_decision_curves, points, groups)

    common_decision = redact_decision_curves(tables["head_to_head_decision"], common_groups)
    decision = tables["decision"]
    if disclosure.hide_up_to:
        # A model's curves on two samples would give the cases between them at each threshold.
        decision = _replace_with_common_sample(decision, decision[:0], common_decision)
    roc = _replace_with_common_sample(tables["roc"], tables["head_to_head_roc"], common)
    roc = threshold_redactor.filter_roc_points(roc, ranked_groups)
    bins = tables["risk_distribution"]
    curves = {
        "roc": redact_curves(small_counts.redact_roc_curves, roc, ranked_groups),
        "calibration": redact_curves(
            small_counts.redact_calibration, tables["calibration"], model_groups
        ),
        "calibration_smooth": risk_curves.redact_smooth_calibration(
            tables["calibration_smooth"], bins, disclosure, model_groups
        ),
        "risk_distribution": risk_curves.redact_risk_distribution(bins, disclosure, model_groups),
        "decision": redact_decision_curves(decision, model_groups),
        "head_to_head_decision": common_decision,
    }
    empty = pd.DataFrame(columns=CURVE_COLUMNS)
    return threshold_redactor.redact_tables() | {
        name: table if len(table) else empty for name, table in curves.items()
    }


def _select_plotted_rows(table: pd.DataFrame, metadata: RunMetadata) -> pd.DataFrame:
    return table[(table["stratum"] == OVERALL_STRATUM) & table["task"].isin(metadata.drawn)].copy()


def _replace_with_common_sample(
    rows: pd.DataFrame, common: pd.DataFrame, cells: pd.DataFrame
) -> pd.DataFrame:
    """Return `rows`, replaced by those of `common` for the tasks and endpoints in `cells`."""
    index, replaced = (pd.MultiIndex.from_frame(t[["task", "endpoint"]]) for t in (rows, cells))
    retained = rows[~index.isin(replaced)]
    parts = [part for part in (retained, common) if len(part)]
    return pd.concat(parts, ignore_index=True) if parts else retained


def _select_flow_rows(flow: pd.DataFrame, metadata: RunMetadata) -> pd.DataFrame:
    return flow[flow["task"].isin(["", *metadata.drawn])]


def _round_counts(table: pd.DataFrame, disclosure: DisclosureRule) -> pd.DataFrame:
    return table.assign(people=disclosure.round_counts(table["people"]))


def _redact_balance(
    balance: pd.DataFrame, metadata: RunMetadata, disclosure: DisclosureRule
) -> pd.DataFrame:
    """Return only the standardised differences, omitting proportions based on small counts."""
    if not disclosure.hide_up_to or balance.empty:
        return balance
    missing = {variable["variable"]: variable["missing"] for variable in metadata.characteristics}
    observed_counts = [
        metadata.people - missing.get(re.split("[=:]", term)[0], 0) for term in balance["term"]
    ]
    proportions = balance["unweighted"].to_numpy(float)
    is_small = disclosure.is_small(
        np.round(np.minimum(proportions, 1 - proportions) * observed_counts)
    ) | disclosure.is_small(observed_counts)
    return balance.loc[~is_small, ["term", "smd_unweighted", "smd_weighted"]].round(2)
