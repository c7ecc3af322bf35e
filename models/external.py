"""A `RiskModel` that looks up precomputed risks in a file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from riskbench import (
    YEAR_DECIMALS,
    Bools,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    Note,
    Private,
    Query,
    RiskModel,
    UserError,
    Window,
    format_names,
    normalize_column_name,
    read_predictions,
    validate_choice,
)

#: A median risk above this is more plausible as a probability of remaining event-free.
MAX_PLAUSIBLE_MEDIAN_RISK = 0.9


class External(RiskModel):
    """Looks up risks by id, endpoint, landmark and horizon.

    A row applies only to the `Query` whose cut-off is its landmark and whose window runs from there
    to its horizon. Nothing is derived for other queries.

    Args:
        path: The table of predictions.
        model: The value of the `model` column to select, if the file has several.
        ignore_unknown_ids: Whether to allow some ids that are not in the cohort.
        ignore_unknown_endpoints: Whether to allow some endpoints that are not in the cohort.
        decimal: The file's decimal separator. None infers it.

    Raises:
        UserError: If the file is invalid, or `model` does not select exactly one of its models.
    """

    learns = False

    def __init__(
        self,
        path: str | Path,
        model: str | None = None,
        ignore_unknown_ids: bool = False,
        ignore_unknown_endpoints: bool = False,
        decimal: Literal["point", "comma"] | None = None,
    ) -> None:
        validate_choice("ignore_unknown_ids", ignore_unknown_ids, (True, False))
        validate_choice("ignore_unknown_endpoints", ignore_unknown_endpoints, (True, False))
        self.ignore_unknown_ids = ignore_unknown_ids
        self.ignore_unknown_endpoints = ignore_unknown_endpoints
        rows, self._sha256 = read_predictions(path, decimal)
        rows = _select_model(rows, model, str(path))
        self._path = Path(str(path)).expanduser()
        self._file_name = self._path.name
        self._endpoint_names = list(rows["endpoint"].unique())
        people, ids = pd.factorize(rows["id"])
        self._ids = pd.Index(np.asarray(ids, object))
        self._risks: dict[tuple[str, Query], Floats] = {}
        key_columns = ["endpoint", "landmark", "horizon"]
        for _, block in rows.assign(person=people).groupby(key_columns, observed=True):
            name, landmark, horizon = block.iloc[0][key_columns]
            # The last element stays NaN: index -1 selects it for ids absent from the file.
            risks = np.full(len(ids) + 1, np.nan)
            risks[block["person"]] = block["risk"]
            self._risks[
                normalize_column_name(name), _round_query(Query(landmark, Window(0, horizon)))
            ] = risks

    def get_input_files(self) -> list[Path]:
        return [self._path]

    def check(self, layout: Cohort) -> None:
        names_by_key: dict[str, list[str]] = {}
        for endpoint in layout.endpoints:
            names_by_key.setdefault(normalize_column_name(endpoint.name), []).append(endpoint.name)
        for name in self._endpoint_names:
            if len(candidates := names_by_key.get(normalize_column_name(name), [])) > 1:
                raise UserError(
                    f"{name} in {self._file_name} could be any of the cohort's endpoints "
                    f"{format_names(candidates)}. Give them names that differ in more than "
                    "case and spacing."
                )
        unknown = [
            name for name in self._endpoint_names if normalize_column_name(name) not in names_by_key
        ]
        has_match = len(unknown) < len(self._endpoint_names)
        if unknown and not (has_match and self.ignore_unknown_endpoints):
            hint = ", or set ignore_unknown_endpoints=true" if has_match else ""
            raise UserError(
                f"{self._file_name} has endpoints that the cohort lacks: "
                f"{format_names(unknown)}. "
                f"Rename them{hint}. The cohort's are: "
                f"{format_names(endpoint.name for endpoint in layout.endpoints)}."
            )

    def check_people(self, history: History) -> None:
        unknown = self._ids[~self._ids.isin(history.people["id"])]
        if len(unknown) == len(self._ids):
            raise UserError(
                f"None of the ids in {self._file_name} is in the cohort. They look like "
                f"{unknown[0]!r}, and the cohort's like {history.people['id'].iloc[0]!r}. Check "
                "that the file is for this cohort, and that no leading zeros were lost."
            )
        if len(unknown) and not self.ignore_unknown_ids:
            raise UserError(
                f"{self._file_name} has unknown ids: {len(unknown):,} of its {len(self._ids):,} "
                f"are not in the cohort, such as {unknown[0]!r}. If those people were excluded on "
                "reading or by `eligibility`, set ignore_unknown_ids=true. Otherwise check that "
                "the file is for this cohort."
            )

    def fit(self, train: Cohort, context: Context) -> None:
        self._endpoints = train.endpoints
        requested_risks = (
            self._get_risks(endpoint, query)
            for endpoint in train.endpoints
            for query in context.queries
        )
        if all(risks is None for risks in requested_risks):
            file_queries = sorted({query for _, query in self._risks})
            raise UserError(
                f"{self._file_name} matches no task of this run. It has "
                f"{format_names(map(_format_query, file_queries))}; the run asks for "
                f"{format_names(map(_format_query, context.queries))}. Give horizons in years, "
                "and set protocols.recruitment.horizons to match."
            )
        context.note(
            Note(
                "The risks are read from {file}. riskbench cannot verify that they are out of "
                "sample.",
                file=Private(f"{self._file_name} (SHA-256 {self._sha256})", "a file"),
            )
        )
        for sign in self._list_survival_signs():
            context.note(
                Note(
                    "In {file}, {sign}. Are these survival probabilities, S(t), in place of risks, "
                    "1 - S(t)?",
                    file=Private(self._file_name, "the file"),
                    sign=sign,
                )
            )

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        id_indices = self._ids.get_indexer(pd.Index(history.people["id"]))
        risks = np.full((len(history), len(self._endpoints), len(windows)), np.nan)
        for index, endpoint in enumerate(self._endpoints):
            for column, window in enumerate(windows):
                if (
                    file_risks := self._get_risks(endpoint, Query(history.offset, window))
                ) is not None:
                    risks[:, index, column] = file_risks[id_indices]
        return risks

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        if self._get_risks(endpoint, query) is None:
            return f"{self._file_name} has no risk of {endpoint.name} for {_format_query(query)}"
        return None

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        is_listed = history.people["id"].isin(self._ids).to_numpy()
        return {
            Note("no prediction: no row in {f}", f=Private(self._file_name, "the file")): ~is_listed
        }

    def _list_survival_signs(self) -> list[str]:
        """Return the properties of the file's risks that are typical of survival probabilities."""
        is_high = is_decreasing = False
        shorter_risks: dict[tuple[str, float], Floats] = {}
        for (name, query), risks in sorted(self._risks.items(), key=lambda item: item[0]):
            if len(known_risks := risks[~np.isnan(risks)]):
                is_high |= bool(np.median(known_risks) > MAX_PLAUSIBLE_MEDIAN_RISK)
            change = risks - shorter_risks.get((name, query.cutoff), risks)
            is_decreasing |= bool((change < 0).sum() > np.isfinite(change).sum() / 2)
            shorter_risks[name, query.cutoff] = risks
        signs = {
            f"an endpoint's median risk exceeds {MAX_PLAUSIBLE_MEDIAN_RISK}": is_high,
            "most people's risk of an endpoint decreases as the horizon increases": is_decreasing,
        }
        return [sign for sign, is_present in signs.items() if is_present]

    def _get_risks(self, endpoint: Endpoint, query: Query) -> Floats | None:
        return self._risks.get((normalize_column_name(endpoint.name), _round_query(query)))


def _select_model(rows: pd.DataFrame, model: str | None, path: str) -> pd.DataFrame:
    names = sorted(filter(None, rows["model"].unique()))
    if model is None and len(names) > 1:
        entry = re.sub(r"\W", "_", names[1], flags=re.ASCII).lower()
        settings = f'_target_:{__name__}.External,path:"{path}",model:"{names[1]}"'
        raise UserError(
            f"{Path(path).name} holds several models: {format_names(names)}. Pick one, as in "
            f"'models.external.model=\"{names[0]}\"'. To score another beside it, add "
            f"'+models.{entry}={{{settings}}}'"
        )
    if model is None:
        return rows
    if str(model) not in names:
        available = (
            f"Its models are: {format_names(names)}" if names else "It has no column `model`"
        )
        raise UserError(f"{Path(path).name} has no model {str(model)!r}. {available}.")
    return rows[rows["model"] == str(model)]


def _round_query(query: Query) -> Query:
    cutoff, start, stop = np.round([query.cutoff, *query.window], YEAR_DECIMALS).tolist()
    return Query(cutoff, Window(start, stop))


def _format_query(query: Query) -> str:
    start, stop = query.window
    span = f"years {start:g} to {stop:g}" if start else f"horizon {stop:g}"
    return f"{span} at landmark {query.cutoff:g}"
