"""The inputs that the analyses share: cohort, fit, resolved settings and cached loadings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from riskbench.analyses import choices
from riskbench.analyses.choices import Cases
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.loadings import Loadings, withholding
from riskbench.analyses.names import Names
from riskbench.analyses.refits import Fitter
from riskbench.analyses.settings import Analyses
from riskbench.core.arrays import Ints
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import UserError
from riskbench.data.cohort import RECRUITMENT_COLUMNS, Cohort
from riskbench.data.covariates import select_covariate_columns
from riskbench.data.fingerprint import Fingerprint
from riskbench.modeling.signatures import Interpretable, Signatures


@dataclass(frozen=True, eq=False)
class SecondCohort:
    """Inputs for replication in a second cohort.

    Attributes:
        cohort: The second cohort.
        fit: A saved fit to a second cohort.
        fallback_model: The model fitted to `cohort` if none of the analysed models is trainable.
    """

    cohort: Cohort | None = None
    fit: Interpretable | None = None
    fallback_model: Interpretable | None = None


class AnalysisContext:
    """The cohort and models under analysis, with a lazily computed fit and loadings.

    The first of `models` is analysed, and the others are compared with it. The constructor
    validates every setting before any fit, and raises `UserError` for an invalid one.
    """

    def __init__(
        self,
        cohort: Cohort,
        models: Mapping[str, Interpretable],
        settings: Analyses,
        second: SecondCohort,
        fitter: Fitter,
        hide_up_to: int = 0,
    ) -> None:
        self.hide_up_to = hide_up_to
        study = fitter.study
        self.cohort = cohort = replace(cohort, weights=study.weights(cohort, study.seed).fitting)
        (self.name, self.model), *others = models.items()
        self.comparison_models, self.settings, self.second = dict(others), settings, second
        self.fitter, self.seed = fitter, study.seed
        for name, model in models.items():
            try:
                model.check(cohort.get_layout())
            except UserError as error:
                raise UserError(f"{name}: {error}") from error
        self._require_disjoint_cohorts()
        if (provenance := self.model.frozen) and not provenance.training_people.has_overlap(
            cohort.people
        ):
            fitter.notes.append(
                "The saved fit appears to have been trained on a different cohort. The "
                "signatures describe that cohort, and only the loadings θ describe this one."
            )
        self._trainable_model = next(
            ((name, candidate) for name, candidate in models.items() if candidate.learns), None
        )

        requested_diseases = settings.diseases or choices.select_default_diseases(cohort)
        disease_cases = [
            Cases.of(disease, cohort, "analyses.diseases") for disease in requested_diseases
        ]
        self.diseases = list({cases.name: cases for cases in disease_cases}.values())
        self._event = self.diseases[0] if self.diseases else None
        if settings.event is not None:
            self._event = Cases.of(settings.event, cohort, "analyses.event")
        self.signature_cases: Cases | None = None
        if settings.signature is not None:
            self.signature_cases = Cases.of(settings.signature, cohort, "analyses.signature")
        if settings.person is None:
            self.person_row = choices.select_example_row(cohort, self._event)
        else:
            self.person_row = choices.find_person_row(settings.person, cohort, "analyses.person")
        self.carriers = choices.read_carrier_columns(cohort, settings.carriers, "analyses.carriers")
        self.group_column = settings.groups or choices.get_default_group_column(cohort)
        self.groups: pd.Categorical | None = None
        if self.group_column:
            self.groups = choices.read_groups(cohort, self.group_column, "analyses.groups")

        baseline_columns = set(cohort.baseline_columns) - set(RECRUITMENT_COLUMNS)
        tested_keys = {
            normalize_column_name(str(name)) for name in (*self.carriers, self.group_column)
        }
        tested_columns = [
            name
            for name in baseline_columns
            if settings.withhold and normalize_column_name(name) in tested_keys
        ]
        self._withheld_candidates = select_covariate_columns(
            [*settings.withhold, *tested_columns], baseline_columns
        )

    @property
    def event(self) -> Cases:
        """Cases of the event for the pathway and carrier analyses."""
        if self._event is None:
            raise MissingInputError(
                "No endpoint has any cases. Name a disease in analyses.diseases."
            )
        return self._event

    @property
    def can_refit(self) -> bool:
        return self._trainable_model is not None

    @property
    def trainable_model(self) -> tuple[str, Interpretable]:
        """Name and model used for refits; raises `MissingInputError` if all models are saved
        fits.
        """
        if self._trainable_model is None:
            raise MissingInputError(
                "Refitting is required, which a saved fit does not support. Add an estimator "
                "with the same settings, as in models=[saved,aladynoulli]."
            )
        return self._trainable_model

    @cached_property
    def fit(self) -> Interpretable:
        return self.fitter(self.model, self.cohort, self.name)

    @cached_property
    def signatures(self) -> Signatures:
        return self.fit.signatures()

    @cached_property
    def names(self) -> Names:
        return Names.of(self.signatures, self.cohort, self.hide_up_to)

    @cached_property
    def withheld_columns(self) -> list[str]:
        """Covariates of the fit that are withheld from `masked_loadings`."""
        fitted_keys = {
            normalize_column_name(term.partition("=")[0]) for term in self.signatures.covariates
        }
        return [
            name for name in self._withheld_candidates if normalize_column_name(name) in fitted_keys
        ]

    @cached_property
    def loadings(self) -> Loadings:
        """Loadings as fitted, with θ retained for `person_row`."""
        if not self.withheld_columns:
            return self.masked_loadings
        return self.compute_loadings(
            self.fit, self.cohort, [np.array([self.person_row])], self.groups
        )

    @cached_property
    def masked_loadings(self) -> Loadings:
        """Loadings without `withheld_columns`, with θ retained for `person_row` and all cases."""
        cases = [*self.diseases, *filter(None, [self._event])]
        keep = [np.array([self.person_row]), *(disease.rows for disease in cases)]
        return self.compute_loadings(
            self.fit, withholding(self.cohort, self.withheld_columns), keep, self.groups
        )

    def release_masked_loadings(self) -> None:
        """Free the cached `masked_loadings`, which retain the θ of every case."""
        vars(self).pop("masked_loadings", None)

    def compute_external_loadings(self, external_cohort: Cohort, keep: Ints) -> Loadings:
        """Compute masked loadings in `external_cohort`, retaining θ for the rows `keep`.

        That cohort may lack some of the fit's columns and codes.

        Raises:
            MissingInputError: It has none of the fit's codes.
        """
        if set(external_cohort.diagnoses.names).isdisjoint(self.signatures.diseases):
            raise MissingInputError("The second cohort has none of the fit's codes.")
        people, external_people = self.cohort.people, external_cohort.people
        incompatible_columns = [
            name
            for name in self.cohort.baseline_columns
            if name not in external_people
            or is_numeric_dtype(people[name]) != is_numeric_dtype(external_people[name])
        ]
        # Scores and PCs have different scales in another cohort, so they are always withheld.
        genetic_columns = select_covariate_columns(["prs_*", "pc_*"], people.columns)
        masked_cohort = withholding(
            external_cohort,
            dict.fromkeys([*self.withheld_columns, *genetic_columns, *incompatible_columns]),
        )
        return self.compute_loadings(self.fit, masked_cohort, [keep])

    def compute_loadings(
        self,
        fit: Interpretable,
        cohort: Cohort,
        keep: Sequence[Ints] = (),
        groups: pd.Categorical | None = None,
    ) -> Loadings:
        """Call `Loadings.of` with timing and a progress bar."""
        monitor = self.fitter.monitor
        with monitor.measure_stage("loadings"):
            return Loadings.of(
                fit, cohort, keep, groups, monitor.make_progress_callback("loadings")
            )

    def _require_disjoint_cohorts(self) -> None:
        provenance, second = self.model.frozen, self.second
        first_fingerprint = (
            provenance.training_people
            if provenance
            else Fingerprint.from_people(self.cohort.people)
        )
        if second.cohort is not None and first_fingerprint.has_overlap(second.cohort.people):
            raise UserError(
                "second_cohort overlaps the training set of the first fit, which would inflate "
                "their agreement. Use an independent cohort; for a simulator, set "
                "second_cohort.seed."
            )
        if second.fit is not None and second.fit.frozen is not None:
            second_fingerprint = second.fit.frozen.training_people
            if second_fingerprint == first_fingerprint or (
                not provenance and second_fingerprint.has_overlap(self.cohort.people)
            ):
                raise UserError(
                    "second_cohort_fit was trained on the same people as the first fit. To "
                    "compare two fits to one cohort, use second_fit.path."
                )
