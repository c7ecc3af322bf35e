"""Training follow-up split at landmarks into risk intervals, with the history at each start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from riskbench import TIME_TOLERANCE, Cohort, Floats, Ints, hash_to_uniform
from riskbench.models.cox.history_design import HistoryDesign, HistoryTerms
from riskbench.models.cox.likelihood import AgeFollowUp

# A weighted sample of this many event-free intervals is nearly as informative as all of them.
MAX_CONTROLS = 120_000


@dataclass(frozen=True, eq=False)
class LandmarkIntervals:
    """Risk intervals for a Cox fit with time-varying terms.

    Attributes:
        person: Each interval's row in the training cohort, shape (intervals,).
        terms: The design matrix at the start of each interval.
        follow_up: The ages, events and weights of the intervals.
        draw: Reproducible uniform numbers for further subsampling, shape (intervals,).
    """

    person: Ints
    terms: HistoryTerms
    follow_up: AgeFollowUp
    draw: Floats


class Landmarks:
    """The training people's terms at each of `years` after recruitment, which start with 0."""

    def __init__(
        self, train: Cohort, design: HistoryDesign, years: Sequence[float], seed: int
    ) -> None:
        max_follow_up = (train.column("end_age") - train.column("recruitment_age")).max()
        years = [year for year in years if year <= max_follow_up]
        self._design = design
        # A history is faster to build without the inputs that no time-varying term reads.
        names = design.measurements.measurements
        source = (
            train
            if names
            else replace(train, baseline_columns=(), measurements=train.measurements.select(()))
        )
        self._time_varying = [design.encode_time_varying(source.history(year)) for year in years]
        self.at_recruitment = design.assemble_terms(
            design.covariates(train.people), self._time_varying[0]
        )
        self._covariates = self.at_recruitment.dense[:, : len(design.covariates.terms)]
        self._edges = np.add.outer([*years, np.inf], train.column("recruitment_age"))
        self._draws = np.array(
            [hash_to_uniform(train.people["id"], seed, f"spell {year:g}") for year in years]
        )
        # People with many diagnoses carry most of the information on the codes' coefficients.
        self._importance = 2.0 + np.array(
            [np.diff(terms.codes.indptr) for terms in self._time_varying]
        )

    def split_follow_up(self, rows: Ints, full_follow_up: AgeFollowUp) -> LandmarkIntervals:
        """Split `full_follow_up`, that of the training people in `rows`, at the landmarks.

        Above `MAX_CONTROLS` intervals, those without an event are subsampled and weighted by their
        inverse sampling probability.
        """
        start_ages, stop_ages = self._edges[:-1, rows], self._edges[1:, rows]
        # An event at a landmark is part of its history, so it belongs to the preceding interval.
        is_last = full_follow_up.exit <= stop_ages + TIME_TOLERANCE
        entry = np.maximum(full_follow_up.entry, start_ages)
        exit_age = np.where(is_last, full_follow_up.exit, stop_ages)
        at_risk = (full_follow_up.exit > start_ages + TIME_TOLERANCE) & (exit_age > entry)
        # A landmark before a person's records begin has no history, and is never scored.
        at_risk &= full_follow_up.entry <= start_ages + TIME_TOLERANCE
        event = at_risk & is_last & full_follow_up.event
        probability = np.ones(at_risk.shape)
        if at_risk.sum() > MAX_CONTROLS:
            importance = self._importance[:, rows]
            scaled_importance = MAX_CONTROLS * importance / importance[at_risk].sum()
            probability = np.where(event, 1, np.minimum(scaled_importance, 1))
        draws = self._draws[:, rows]
        sampled = at_risk & (draws < probability)
        parts = [
            terms.take_rows(rows[mask])
            for terms, mask in zip(self._time_varying, sampled, strict=True)
        ]
        time_varying = HistoryTerms(
            np.vstack([part.dense for part in parts]),
            sparse.csr_array(sparse.vstack([part.codes for part in parts], format="csr")),
        )
        # Rescale to the effective number of events, so that unequal weights do not bias the tuning.
        case_weight = full_follow_up.weight[full_follow_up.event]
        weight: Floats = (
            full_follow_up.weight / probability * (case_weight.sum() / (case_weight @ case_weight))
        )
        follow_up = AgeFollowUp(entry[sampled], exit_age[sampled], event[sampled], weight[sampled])
        person = rows[np.nonzero(sampled)[1]]
        terms = self._design.assemble_terms(self._covariates[person], time_varying)
        return LandmarkIntervals(person, terms, follow_up, draws[sampled] / probability[sampled])
