"""Base class that adapts a published formula to the `RiskModel` interface."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, get_args

import numpy as np

from riskbench import (
    TIME_TOLERANCE,
    Bools,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    ModelDescription,
    Query,
    Saveable,
    SavedState,
    Window,
    list_unit_names,
    normalize_column_name,
    select_measurement_names,
    validate_choice,
    validate_list,
)
from riskbench.models.scores.imputation import NormalImputer
from riskbench.models.scores.inputs import OutOfRange, ScoreInputs
from riskbench.models.scores.latest import LatestInputReader, MaxInputAge

#: These inputs are positive and right-skewed, so they are imputed on the log scale.
LOG_SCALE_INPUTS = ("sbp_mmhg", "total_chol_mgdl", "hdl_mgdl", "bmi", "egfr")
#: The person with optimal risk factors, with whom `explain` compares. Race is not varied.
REFERENCE_VALUES = {
    **dict.fromkeys(("bp_treated", "smoker", "diabetes", "statin", "n_biopsies", "n_relatives"), 0),
    "sbp_mmhg": 110,
    "total_chol_mgdl": 170,
    "hdl_mgdl": 50,
    "bmi": 23,
    "egfr": 90,
    "creatinine_mgdl": 0.8,
    "hba1c_pct": 5.3,
    "uacr_mg_g": 5,
    "sdi_decile": 1,
    "hyperplasia": np.nan,
    "age_menarche": 14,
    "age_first_birth": 19,
}


class LandmarkImputer(NamedTuple):
    """The joint distribution at one cut-off of the inputs `names`, age, sex and age x sex."""

    names: list[str]
    distribution: NormalImputer


class ClinicalScore(Saveable):
    """A published score, applied to the latest inputs at the age when a window starts.

    Args:
        outcomes: The score's outcome for each endpoint that it predicts.
        own_endpoints: The endpoints defined as the score defines its outcome.
        out_of_range: `reject` (NaN), `clip` or `extrapolate` inputs outside the valid range.
        input_names: The numeric inputs, in their primary units.
        max_input_age: Older values count as missing: years before the cut-off, for all inputs or
            by input. None is no limit.
        impute: Whether to impute missing inputs from the training people. The score then learns.
        diabetes_codes: Codes or endpoints whose diagnosis sets the input `diabetes` to 1.

    Attributes:
        title: The score's name in messages.
        citation: The score's full name and source, for the report's Methods.
        settings: The arguments of the subclass, from which a saved fit rebuilds it.
        optional_inputs: The inputs that are never imputed.
        outcome_descriptions: A description of each outcome.
        allows_for_death: Whether the score accounts for competing death.
        uses_race: Whether it reads the people column `race`.
        missing_input_rule: What it does without imputation, for the report's Methods.
        fitted_attributes: The private attributes that `fit` sets, by their keys in a saved fit.
    """

    title: ClassVar[str]
    citation: ClassVar[str]
    settings: dict[str, Any]
    optional_inputs: ClassVar[tuple[str, ...]] = ()
    outcome_descriptions: ClassVar[Mapping[str, str]]
    allows_for_death: ClassVar[bool]
    uses_race: ClassVar[bool] = True
    missing_input_rule: ClassVar[str] = "People who lacked a required input had no prediction."
    fitted_attributes: ClassVar[tuple[str, ...]] = (
        *("endpoints", "death", "max_horizon", "available_inputs", "columns", "repeated_inputs"),
        *("missing_columns_by_outcome", "required_inputs"),
    )

    def __init__(
        self,
        outcomes: Mapping[str, str],
        own_endpoints: Sequence[str],
        out_of_range: OutOfRange,
        input_names: Sequence[str],
        max_input_age: MaxInputAge,
        impute: bool,
        diabetes_codes: Sequence[str] = (),
    ) -> None:
        validate_choice("impute", impute, (True, False))
        validate_list("own_endpoints", own_endpoints, str)
        validate_choice("out_of_range", out_of_range, get_args(OutOfRange))
        self.out_of_range = out_of_range
        self.learns = self.takes_weights = impute
        self._reader = LatestInputReader(input_names, max_input_age, diabetes_codes)
        self._endpoint_names = ", ".join(map(str, outcomes))
        self._outcomes = {
            normalize_column_name(str(name)): outcome for name, outcome in outcomes.items()
        }
        self._native_endpoints = {normalize_column_name(name) for name in own_endpoints}

    @abstractmethod
    def compute_risk(self, inputs: ScoreInputs, outcome: str, years: float) -> Floats:
        """Return the risk of `outcome` within `years`, shape (person_count,).

        Exclusions are recorded in `inputs`, and the caller masks them afterwards.
        """

    @abstractmethod
    def describe_caveat(self, years: float) -> str | None:
        """Return a note that qualifies the risk at horizon `years`, or None."""

    def encode_for_imputation(self, inputs: ScoreInputs) -> dict[str, Floats]:
        """Return the inputs to impute, by name, on a scale on which they are roughly linear."""
        return {
            name: np.log(np.where(values > 0, values, np.nan))
            if name in LOG_SCALE_INPUTS
            else values
            for name, values in inputs.latest.items()
            if name not in self.optional_inputs
        }

    def check(self, layout: Cohort) -> None:
        self._reader.validate_codes(layout)

    def fit(self, train: Cohort, context: Context) -> None:
        """Record the endpoints of `train` and the inputs that it lacks, and learn to impute."""
        self._endpoints, self._death = train.endpoints, context.death
        self._max_horizon = max((query.window.length for query in context.queries), default=10)
        self._available_inputs = self._reader.list_available(train)
        sources = [unit for name in self._list_sources() for unit in list_unit_names(name)]
        self._columns = [name for name in ("sex", "race", *sources) if name in train.people]
        self._repeated_inputs = select_measurement_names(
            "*", [name for name in sources if name in train.measurements.names]
        )
        self._missing_columns_by_outcome: dict[str, str] = {}
        self._required_inputs: dict[str, list[str]] = {}
        empty_history = train.take(np.arange(0)).history()
        for outcome in self.outcome_descriptions:
            inputs = self._make_inputs(empty_history, self._read_latest(empty_history))
            self.compute_risk(inputs, outcome, self._max_horizon)
            self._missing_columns_by_outcome[outcome] = inputs.format_missing_columns()
            self._required_inputs[outcome] = list(inputs.required_inputs)
        self._imputers: dict[float, LandmarkImputer] = {}
        if self.learns and self._group_endpoints_by_outcome():
            for cutoff in sorted({0, *(query.cutoff for query in context.queries)}):
                if imputer := self._learn_imputer(train, cutoff):
                    self._imputers[cutoff] = imputer

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        """Return risks, shape (person_count, endpoint_count, window_count); NaN if unscored."""
        risks = np.full((len(windows), len(self._endpoints), len(history)), np.nan).T
        if not (endpoints_by_outcome := self._group_endpoints_by_outcome()):
            return risks
        latest = self._read_latest(history)
        imputed = self._impute_inputs(history, latest)
        for outcome, endpoints in endpoints_by_outcome.items():
            for column, window in enumerate(windows):
                inputs = self._make_inputs(history, latest, imputed, window.start)
                risk = inputs.mask_excluded(self.compute_risk(inputs, outcome, window.length))
                risks[:, endpoints, column] = risk[:, None]
        return risks

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        """Return why `endpoint` is not predicted (unmapped, or missing columns), or None."""
        if (outcome := self._get_outcome(endpoint)) is None:
            return f"{self.title} answers only {self._endpoint_names} (its setting `endpoints`)"
        if missing_columns := self._missing_columns_by_outcome[outcome]:
            return (
                f"{self.title} needs people columns or measurements that the cohort lacks: "
                f"{missing_columns}"
            )
        if self.learns and (names := self._list_unobserved_inputs(outcome, query.cutoff)):
            return f"{self.title} cannot impute inputs that no training person has: {names}"
        return None

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        """Return how this use departs from the published score, or None."""
        remarks = [self.describe_caveat(query.window.length)]
        if (outcome := self._get_outcome(endpoint)) and normalize_column_name(
            endpoint.name
        ) not in self._native_endpoints:
            remarks.append(
                f"the endpoint is not the score's own outcome, {self.outcome_descriptions[outcome]}"
            )
        if self.allows_for_death and self._death == "censor":
            remarks.append("the score allows for competing death, which this run censors")
        if not self.allows_for_death and self._death == "compete":
            remarks.append("the score ignores competing death, which this run counts")
        if self.out_of_range != "reject":
            treatment = "clipped" if self.out_of_range == "clip" else "extrapolated"
            remarks.append(f"inputs outside the score's range are {treatment}")
        if self.learns:
            remarks.append("missing inputs are imputed from the training people")
        return "; ".join(filter(None, remarks)) or None

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        """Return masks by reason, for the run's longest window. The masks may overlap."""
        masks: dict[str, Bools] = {}
        latest = self._read_latest(history)
        imputed = self._impute_inputs(history, latest)
        for outcome in self._group_endpoints_by_outcome():
            inputs = self._make_inputs(history, latest, imputed)
            self.compute_risk(inputs, outcome, self._max_horizon)
            is_scored = ~inputs.mark_excluded()
            reasons = {
                f"no prediction: {reason}": mask for reason, mask in inputs.exclusions.items()
            }
            reasons |= {
                f"scored with {reason}": mask & is_scored for reason, mask in inputs.caveats.items()
            }
            masks |= {reason: mask | masks.get(reason, False) for reason, mask in reasons.items()}
        return masks

    def measure_input_ages(self, history: History) -> Mapping[str, Floats]:
        inputs = self._reader.read_inputs(history, self._available_inputs)
        return {name: latest.years for name, latest in inputs.items()}

    def can_predict(self, query: Query) -> bool:
        return True

    def describe(self) -> ModelDescription:
        treatment = {"reject": "gave no prediction", "clip": "were clipped to it"}.get(
            self.out_of_range, "were extrapolated"
        )
        method = (
            f"{self.citation}, with the published coefficients and no recalibration, applied to "
            f"the latest value of each input. Inputs outside the score's range {treatment}. "
        ) + (
            "Missing inputs were imputed by their conditional mean, given age, sex and the other "
            "inputs, under a multivariate normal model of the training set."
            if self.learns
            else self.missing_input_rule
        )
        codes = None if self._reader.diabetes_codes else ()
        columns = [name for name in self._columns if name != "race" or self.uses_race]
        return ModelDescription(method, columns, codes, self._repeated_inputs)

    def get_reference_values(self) -> Mapping[str, float | None]:
        # Other units have None, so that a saved fit does not supply their training means.
        references: dict[str, float | None] = dict.fromkeys(self._columns)
        return references | {name: REFERENCE_VALUES[name] for name in self._list_sources()}

    def export_state(self) -> SavedState:
        return {
            "settings": self.settings,
            "fitted": {name: getattr(self, f"_{name}") for name in self.fitted_attributes},
            "imputers": {
                cutoff: (names, vars(distribution))
                for cutoff, (names, distribution) in self._imputers.items()
            },
        }

    @classmethod
    def import_state(cls, state: SavedState, device: str) -> Self:
        score = cls(**state["settings"])
        for name in cls.fitted_attributes:
            setattr(score, f"_{name}", state["fitted"][name])
        score._imputers = {
            cutoff: LandmarkImputer(names, NormalImputer(**arrays))
            for cutoff, (names, arrays) in state["imputers"].items()
        }
        return score

    def _list_sources(self) -> list[str]:
        """Return the inputs in their primary units, and creatinine if it can give the eGFR."""
        names = self._reader.names
        return [*names, *["creatinine_mgdl"] * ("egfr" in names)]

    def _read_latest(self, history: History) -> dict[str, Floats]:
        inputs = self._reader.read_inputs(history, self._available_inputs)
        return {name: latest.values for name, latest in inputs.items()}

    def _make_inputs(
        self,
        history: History,
        latest: Mapping[str, Floats],
        imputed: Mapping[str, Floats] | None = None,
        window_start: float = 0,
    ) -> ScoreInputs:
        # Rounded, so that subtracting and adding a washout leaves age 40 at exactly 40.
        elapsed_years = round(history.offset + window_start, 9)
        return ScoreInputs(
            history.people, self.out_of_range, "recruitment_age", elapsed_years, latest, imputed
        )

    def _learn_imputer(self, train: Cohort, cutoff: float) -> LandmarkImputer | None:
        """Return the imputer of the people under observation at `cutoff`, if there are any."""
        follow_up = train.column("end_age") - train.column("recruitment_age")
        train = train.take(np.flatnonzero(follow_up >= cutoff - TIME_TOLERANCE))
        if not len(train):
            return None
        history = train.history(cutoff)
        encoded = self.encode_for_imputation(self._make_inputs(history, self._read_latest(history)))
        names = [name for name, values in encoded.items() if not np.isnan(values).all()]
        variables = _stack_variables(history, [encoded[name] for name in names])
        return LandmarkImputer(names, NormalImputer.learn(variables, train.weights))

    def _get_imputer(self, cutoff: float) -> LandmarkImputer:
        """Return the imputer of the nearest cut-off that had training people."""
        return self._imputers[min(self._imputers, key=lambda fitted: abs(fitted - cutoff))]

    def _impute_inputs(self, history: History, latest: Mapping[str, Floats]) -> dict[str, Floats]:
        if not self._imputers:
            return {}
        names, distribution = self._get_imputer(history.offset)
        encoded = self.encode_for_imputation(self._make_inputs(history, latest))
        missing = np.full(len(history), np.nan)
        variables = _stack_variables(history, [encoded.get(name, missing) for name in names])
        return {
            name: np.exp(values) if name in LOG_SCALE_INPUTS else values
            for name, values in zip(names, distribution.fill_missing(variables).T, strict=False)
        }

    def _list_unobserved_inputs(self, outcome: str, cutoff: float) -> str:
        """Return the required inputs of `outcome` that have no imputation model at `cutoff`."""
        observed_names = self._get_imputer(cutoff).names
        return ", ".join(
            name for name in self._required_inputs[outcome] if name not in observed_names
        )

    def _get_outcome(self, endpoint: Endpoint) -> str | None:
        return self._outcomes.get(normalize_column_name(endpoint.name))

    def _group_endpoints_by_outcome(self) -> dict[str, list[int]]:
        """Return the endpoint indices of each outcome whose input columns are present."""
        indices: dict[str, list[int]] = {}
        for index, endpoint in enumerate(self._endpoints):
            if (outcome := self._get_outcome(endpoint)) and not self._missing_columns_by_outcome[
                outcome
            ]:
                indices.setdefault(outcome, []).append(index)
        return indices


def _stack_variables(history: History, inputs: Sequence[Floats]) -> Floats:
    """Return `inputs` and then age, sex and age x sex, shape (person_count, len(inputs) + 3)."""
    age, male = history.age - 55, (history.people["sex"] == "male").to_numpy(float)
    return np.column_stack([*inputs, age, male, age * male])
