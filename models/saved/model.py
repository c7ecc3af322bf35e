"""The model `saved`, which applies a saved fit of any model to another cohort."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from riskbench import (
    TIME_TOLERANCE,
    Bools,
    Coefficients,
    Cohort,
    Context,
    Endpoint,
    Floats,
    History,
    Interpretable,
    Ints,
    LoadedFit,
    ModelDescription,
    Note,
    Private,
    Query,
    Saveable,
    Signatures,
    TrainingProvenance,
    UserError,
    Window,
    format_names,
    match_patterns,
    select_measurement_names,
    validate_choice,
    validate_list,
)
from riskbench.models.aladynoulli import AladynoulliPaper
from riskbench.models.aladynoulli.estimator import Estimator
from riskbench.models.aladynoulli.storage import StoredFit
from riskbench.models.saved.columns import ColumnMatching, ScaleMode
from riskbench.models.saved.scales import check_scales

NO_CHECKSUM = Note(
    "The saved fit has an older format, with no checksum of its settings. They are consistent, but "
    "not every edit can be detected. Fit it again to add a checksum."
)


class Saved(Interpretable):
    """A saved fit. Diseases are matched by code; covariates, measurements and endpoints by name.

    Args:
        path: The directory that `riskbench fit` or `save` wrote.
        prs: Whether the cohort's `prs_*` columns are on the training scale (`shared`), are to be
            ignored (`drop`), or are to be standardised within the cohort (`rescale`). Required if
            both the fit and the cohort have them, except in the training cohort.
        pcs: The same, for the `pc_*` columns.
        unrecorded: For ALADYNOULLI, codes that the cohort does not record, whose absence is then
            uninformative.
        imports: The modules that define the fit's plug-in models, unless they are imported already.

    Raises:
        UserError: If a setting is invalid, or the fit is missing, damaged or of a newer format.
    """

    learns = False

    def __init__(
        self,
        path: str | Path,
        prs: ScaleMode | None = None,
        pcs: ScaleMode | None = None,
        unrecorded: Sequence[str] = (),
        imports: Sequence[str] = (),
    ) -> None:
        self._scale_modes = {"prs": prs, "pcs": pcs}
        for setting, mode in self._scale_modes.items():
            if mode is not None:
                validate_choice(setting, mode, get_args(ScaleMode))
        validate_list("unrecorded", unrecorded, str)
        validate_list("imports", imports, str)
        for module in imports:
            try:
                import_module(module)
            except ImportError as error:
                raise UserError(f"imports lists {module!r}, which failed: {error}.") from error
        self._unrecorded = unrecorded
        self._fit = LoadedFit(Path(str(path)).expanduser())
        self._class, self._summary = self._fit.find_model_class(), self._fit.files.summary
        self.frozen = self._summary.frozen
        self._fit_endpoints = {endpoint.name: endpoint for endpoint in self.frozen.endpoints}
        self._has_training_set = bool(self._summary.sexes)
        if unrecorded and not issubclass(self._class, Estimator):
            raise UserError(
                f"unrecorded applies only to ALADYNOULLI, not to {self._class.storage_name}."
            )
        for code in unrecorded:
            if not match_patterns([code], self._summary.diseases or ()).any():
                raise UserError(f"unrecorded lists {code!r}, which matches no code in the fit.")
        self._restored_for = "cpu", self._summary.death
        model = self._restore_model(*self._restored_for)
        self.ranks_only, self.published_name = model.ranks_only, model.published_name

    @cached_property
    def _model(self) -> Saveable:
        """The restored model. Being a cached property keeps it out of the cache key."""
        return self._restore_model(*self._restored_for)

    def get_input_files(self) -> list[Path]:
        return self._fit.paths

    def list_saved_fits(self) -> list[TrainingProvenance]:
        return super().list_saved_fits() if self._has_training_set else []

    def check(self, layout: Cohort) -> None:
        columns = ColumnMatching(self._summary.columns, layout.people)
        if not layout.source.people_digest == self._summary.frozen.cohort != "":
            columns.require_scale_modes(self._scale_modes)
        if not any(endpoint.name in self._fit_endpoints for endpoint in layout.endpoints):
            raise UserError(
                f"The cohort has none of the fit's endpoints: {format_names(self._fit_endpoints)}. "
                "Give them the same names in its endpoints table."
            )
        codes, fit_codes = layout.diagnoses.names, self._summary.diseases
        if fit_codes and len(codes) >= 5 and set(codes).isdisjoint(fit_codes):
            raise UserError(
                f"The cohort's codes ({format_names(codes, 3)}) are none of the fit's "
                f"({format_names(fit_codes, 3)}). Map them to the same vocabulary."
            )

    def fit(self, train: Cohort, context: Context) -> None:
        """Restore the model and match the columns of `train`. No parameter is estimated."""
        fit_death = self._summary.death
        ignores_death = not self._has_training_set or self.ranks_only
        if context.death != fit_death and not (ignores_death or self._class is AladynoulliPaper):
            raise UserError(
                f"The fit was made with death={fit_death}, but this run has "
                f"death={context.death}. Set death={fit_death}."
            )
        if not self._fit.files.has_checksum:
            context.note(NO_CHECKSUM)
        if self._restored_for != (context.device, context.death):
            self._restored_for = context.device, context.death
            self._model = self._restore_model(*self._restored_for)
        if not self._has_training_set:  # a fixed score adapts to the inputs of each cohort
            self._model.fit(replace(train, endpoints=self._summary.frozen.endpoints), context)
        everyone = context.baseline_history
        if everyone is not None and isinstance(self._model, Estimator):
            self._model.set_legacy_start(everyone)
        self._endpoints = train.endpoints
        people = train.people if everyone is None else everyone.people
        self._columns = ColumnMatching(self._summary.columns, people)
        self._columns.validate_types()
        self._rescalings = self._columns.compute_rescalings(self._scale_modes)
        if self._has_training_set:
            self._note_missing_inputs(train, context)
        if self._has_training_set and everyone is not None:
            moments = self._summary.columns, self._summary.measurements
            for note in check_scales(self._translate(everyone), *moments):
                context.note(note)

    def predict(self, history: History, windows: Sequence[Window]) -> Floats:
        """Return risks (people, endpoints, windows), NaN where the fit lacks the task."""
        shape = len(history), len(self._endpoints), len(windows)
        supported = [
            index
            for index, window in enumerate(windows)
            if self._can_predict(Query(history.offset, window))
        ]
        if not supported:
            return np.full(shape, np.nan)
        fit_risks = np.asarray(
            self._model.predict(self._translate(history), [windows[index] for index in supported])
        )
        endpoint_indices = pd.Index(self._fit_endpoints).get_indexer(
            pd.Index([endpoint.name for endpoint in self._endpoints])
        )
        risks = np.full(shape, np.nan, np.result_type(fit_risks, np.float32))
        risks[:, :, supported] = np.where(
            endpoint_indices[:, None] >= 0, fit_risks[:, endpoint_indices], np.nan
        )
        return risks

    def signatures(self) -> Signatures:
        return self._get_interpretable().signatures()

    def loadings(self, cohort: Cohort) -> Iterator[tuple[Ints, Floats]]:
        people = self._columns.translate(cohort.people, self._rescalings)
        return self._get_interpretable().loadings(replace(cohort, people=people))

    def describe(self) -> ModelDescription:
        description = self._model.describe()
        method = f"A saved fit, applied without refitting. {description.method}".strip()
        return replace(description, method=method)

    def get_coefficients(self) -> Sequence[Coefficients]:
        return self._model.get_coefficients()

    def get_reference_values(self) -> Mapping[str, float | None]:
        means = self._columns.compute_training_means(self._rescalings)
        return {**means, **self._model.get_reference_values()}

    def measure_input_ages(self, history: History) -> Mapping[str, Floats]:
        return self._model.measure_input_ages(self._translate(history))

    def declines(self, endpoint: Endpoint, query: Query) -> str | None:
        if endpoint.name not in self._fit_endpoints:
            return "the saved fit has no such endpoint"
        if not self._can_predict(query):
            return "the saved fit was not made for this protocol or horizon"
        return self._model.declines(self._fit_endpoints[endpoint.name], query)

    def remarks(self, endpoint: Endpoint, query: Query) -> str | None:
        fit_endpoint = self._fit_endpoints[endpoint.name]
        fit_definition, definition = (
            (set(entry.codes), set(entry.exclude), entry.sex) for entry in (fit_endpoint, endpoint)
        )
        is_extrapolated = self._has_training_set and (
            query.cutoff + query.window.stop > self._summary.follow_up + TIME_TOLERANCE
        )
        remarks = (
            *(self._model.remarks(fit_endpoint, query) or "").split("; "),
            is_extrapolated * "extrapolated beyond the maximum follow-up in the training set",
            (definition != fit_definition) * "the endpoint's definition differs from the fit's",
        )
        return "; ".join(dict.fromkeys(filter(None, remarks)))

    def shortfalls(self, history: History) -> Mapping[str, Bools]:
        summary, people, diagnoses = self._summary, history.people, history.diagnoses
        masks: dict[str, Bools] = {}
        if summary.diseases:
            is_unknown = ~np.isin(diagnoses.names, summary.diseases)[diagnoses.kind]
            masks["has a diagnosis code that is not in the fit, which is ignored"] = (
                np.bincount(diagnoses.person[is_unknown], minlength=len(history)) > 0
            )
        if summary.age_range:
            masks["has an age outside the development range; hazard extrapolated"] = (
                history.age < summary.age_range[0]
            ) | (history.age > summary.age_range[1])
        masks |= self._model.shortfalls(self._translate(history))
        if self._has_training_set:
            has_no_start = people["start_age"].isna().to_numpy()
            masks["has no start_age; imputed by the fit's rule"] = has_no_start
            is_known_sex = np.isin(people["sex"], summary.sexes)
            masks["is of a sex that is absent from the training set"] = ~is_known_sex
        return masks

    def _can_predict(self, query: Query) -> bool:
        return query in self._summary.queries or self._model.can_predict(query)

    def _get_interpretable(self) -> Interpretable:
        if not isinstance(self._model, Interpretable):
            raise UserError(
                f"The saved fit is {self._class.storage_name}, which has no signatures."
            )
        return self._model

    def _restore_model(self, device: str, death: str) -> Saveable:
        try:
            state = self._fit.decode_state(device)
            if issubclass(self._class, Estimator):
                stored = StoredFit.from_state(state | {"death": death})
                return self._class.from_stored(stored, device, self._unrecorded)
            return self._class.import_state(state, device)
        except (KeyError, TypeError, RuntimeError) as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            raise UserError(f"The saved fit cannot be loaded ({reason}).") from error

    def _translate(self, history: History) -> History:
        """Return `history` with the columns that the fit reads, and no `start_age` missing."""
        people = self._columns.translate(history.people, self._rescalings)
        if self._summary.record_start is not None:
            people = self._summary.record_start.fill_ages(people, history.age)
        return replace(history, people=people)

    def _note_missing_inputs(self, layout: Cohort, context: Context) -> None:
        fit_codes, recorded = self._summary.diseases or (), set(layout.diagnoses.names)
        missing = [code for code in fit_codes if code not in recorded]
        if missing and context.baseline_history is not None and len(context.baseline_history) > 1:
            template = "{count} of the fit's {total} diseases never occur in this cohort{codes}."
            if issubclass(self._class, Estimator):
                template += " List any that it does not record in `unrecorded`."
            codes = Private(f": {format_names(missing, 30)}", "")
            context.note(Note(template, count=len(missing), total=len(fit_codes), codes=codes))
        if self._columns.missing:
            names = format_names(self._columns.missing)
            context.note(Note("Missing columns, whose values count as missing: {n}.", n=names))
        available = select_measurement_names("*", [*layout.measurements.names, *layout.people])
        if absent := [name for name in self._summary.measurements if name not in available]:
            template = "The cohort lacks the fit's measurements {n}, so nobody counts as measured."
            context.note(Note(template, n=format_names(absent)))
        repeated = {*select_measurement_names("*", layout.measurements.names), *absent}
        if single := [name for name in self._summary.measurements if name not in repeated]:
            template = "The fit reads repeated measurements of {n}; here, only baseline values."
            context.note(Note(template, n=format_names(single)))
