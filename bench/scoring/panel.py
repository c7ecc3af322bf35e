"""Metrics of all models on one risk set, which share its censoring weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskbench import metrics
from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.metrics import Estimate, Outcomes
from riskbench.metrics.calibration import compute_risk_histogram
from riskbench.metrics.smooth_calibration import CalibrationSpline
from riskbench.scoring.metric_registry import ABSOLUTE_RISK_METRICS, RANKING_METRICS
from riskbench.scoring.tables import Curve, MetricResult

# Bins with fewer cases or non-cases are imprecise, and would disclose small counts.
MIN_BIN_COUNT = 21
NO_PREDICTIONS = "no predictions"


@dataclass(frozen=True, eq=False)
class ScoredPeople:
    """The people of a risk set. Arrays have shape (people,).

    Attributes:
        rows: Their rows in the cohort.
        outcomes: Their follow-up and censoring weights.
        fold: The fold in which each is held out.
        match_group: A code for each combination of sex and age band.
        parent_indices: For the result of `select_people`, their indices in the parent set.
    """

    rows: Ints
    outcomes: Outcomes
    fold: Ints
    match_group: Ints
    #: Where they stand among the people that `where` took them from.
    parent_indices: Ints | None = None

    @cached_property
    def empty_subset(self) -> "ScoredPeople":
        return self.select_people(np.zeros(len(self.rows), dtype=bool))

    @cached_property
    def observed_risk(self) -> Estimate:
        """The cumulative incidence, shared by every model and task on these people."""
        return replace(metrics.observed_risk(self.outcomes), influence=None)

    def select_people(self, mask: Bools) -> "ScoredPeople":
        """Return the subset where `mask` (people,) is true; `self` if that is everyone."""
        if mask.all():
            return self
        indices = np.flatnonzero(mask)
        return ScoredPeople(
            self.rows[indices],
            self.outcomes.take_rows(indices),
            self.fold[indices],
            self.match_group[indices],
            indices,
        )

    def compute_groups(self, by_fold: bool, matched: bool = False) -> Ints:
        """Return codes (people,) of the groups within which people are compared.

        `by_fold` keeps pairs within a fold, since fits differ in their mean risk.
        `matched` keeps them within a `match_group`.
        """
        fold = self.fold if by_fold else np.zeros_like(self.fold)
        return self.match_group * (fold.max(initial=0) + 1) + fold if matched else fold


@dataclass(frozen=True, eq=False)
class ModelScores:
    """One model's predictions for one task and endpoint.

    Attributes:
        score: Shape (cohort people,), NaN where missing; None if the model predicted no fold.
        learns: Whether the model is fitted per fold.
        ranks_only: Whether `score` is only a ranking, not an absolute risk.
        decline_reason: The model's reason for not predicting, or "".
        caveat: A note for the model's results, or "".
    """

    score: Floats | None
    learns: bool
    ranks_only: bool
    decline_reason: str
    caveat: str


@dataclass(frozen=True, eq=False)
class SampleEstimate:
    """An estimate, the people that it was computed on, and a caveat about the models."""

    estimate: Estimate
    people: ScoredPeople
    caveat: str = ""

    def to_result(self) -> MetricResult:
        """Return the fields of a result row, which hold no array of people."""
        outcomes, estimate = self.people.outcomes, replace(self.estimate, influence=None)
        return MetricResult(estimate.with_notes(self.caveat), outcomes.n, outcomes.events)


class ScoringPanel:
    """Computes each model's metrics on `people`, caching estimates for paired differences."""

    def __init__(self, people: ScoredPeople, model_scores: Mapping[str, ModelScores]) -> None:
        self.people, self._model_scores = people, model_scores
        self._scores = {
            name: entry.score[people.rows]
            for name, entry in model_scores.items()
            if entry.score is not None
        }
        covered = {name: ~np.isnan(score) for name, score in self._scores.items()}
        self._covered = {
            name: mask for name, mask in covered.items() if mask.any() or not len(mask)
        }
        self._partial = {name for name, mask in self._covered.items() if not mask.all()}
        self._subsets: dict[frozenset[str], ScoredPeople] = {frozenset(): people}
        self._estimates: dict[tuple[str, str, ScoredPeople, bool], Estimate] = {}
        self._smooth_curves: dict[tuple[str, ScoredPeople], Curve] = {}

    @property
    def models(self) -> list[str]:
        """The names of all models, with or without predictions."""
        return list(self._model_scores)

    @property
    def absolute_risk_models(self) -> list[str]:
        """The names of the models whose scores are probabilities, not only ranks."""
        return [name for name, entry in self._model_scores.items() if not entry.ranks_only]

    def estimate_metric(self, model: str, metric: str) -> SampleEstimate:
        """Return `metric` for `model`, among the people for whom it has predictions."""
        entry, people = self._model_scores[model], self.select_covered(model)
        if metric == "coverage":
            return SampleEstimate(
                self._compute_coverage(model).with_notes(entry.decline_reason), self.people
            )
        estimate = self._get_estimate(model, metric, people, entry.learns)
        return SampleEstimate(estimate, people, self.build_caveat(model))

    def estimate_difference(self, model: str, reference: str, metric: str) -> SampleEstimate:
        """Return `metric` of `model` minus that of `reference`, on the same people and pairs."""
        pair = model, reference
        people = self.select_covered(*pair)
        by_fold = any(self._model_scores[name].learns for name in pair)
        paired = metrics.difference(
            *(self._get_estimate(name, metric, people, by_fold) for name in pair)
        )
        return SampleEstimate(paired, people, self.build_caveat(*pair))

    def has_same_pairs(self, model: str, reference: str) -> bool:
        """Return whether the two models' own estimates compare the same pairs of people."""
        return (
            self.select_covered(model) is self.select_covered(reference)
            and self._model_scores[model].learns == self._model_scores[reference].learns
        )

    def restrict_to_common_sample(self) -> "ScoringPanel | None":
        """Return the panel of the models with any prediction, on their common sample and pairs.

        Returns None if the common sample is the whole risk set, or fewer than two models predict.
        """
        models = list(self._covered)
        people = self.select_covered(*models)
        if people is self.people or len(models) < 2:
            return None
        by_fold = any(self._model_scores[name].learns for name in models)
        return ScoringPanel(
            people, {name: replace(self._model_scores[name], learns=by_fold) for name in models}
        )

    def compute_roc_curve(self, model: str) -> Curve:
        """Return the ROC curve of `model`, among the people for whom it has predictions."""
        people = self.select_covered(model)
        groups = people.compute_groups(self._model_scores[model].learns)
        return metrics.roc_curve(people.outcomes, self.get_scores(model, people), groups)

    def compute_decision_curve(self, model: str, thresholds: Floats) -> Curve:
        """Return the decision curve at `thresholds` of one of the `absolute_risk_models`."""
        people = self.select_covered(model)
        thresholds = thresholds if people.outcomes.n else thresholds[:0]
        return metrics.decision_curve(people.outcomes, self.get_scores(model, people), thresholds)

    def iter_calibration_curves(self, model: str) -> Iterator[tuple[str, Curve]]:
        """Yield (table name, curve) for the calibration plot of one of `absolute_risk_models`."""
        people = self.select_covered(model)
        outcomes, risk = people.outcomes, self.get_scores(model, people)
        yield "calibration", metrics.calibration_curve(outcomes, risk, min_count=MIN_BIN_COUNT)
        if (model, people) not in self._smooth_curves:
            self._fit_spline(model, people)
        yield "calibration_smooth", self._smooth_curves[model, people]
        yield "risk_distribution", compute_risk_histogram(outcomes, risk)

    def build_caveat(self, *models: str) -> str:
        """Return the caveats of `models`, and why their common sample omits anyone, if it does."""
        people, entries = self.select_covered(*models), map(self._model_scores.__getitem__, models)
        is_partial = people is not self.people
        reasons = ["only part of the risk set has predictions"] * (
            is_partial and people.outcomes.n > 0
        )
        caveats = []
        for name, entry in zip(models, entries, strict=True):
            reasons += [entry.decline_reason] * is_partial
            caveats += [f"{name}: " * (len(models) > 1) + entry.caveat] * bool(entry.caveat)
        return "; ".join(filter(None, [*reasons, *caveats]))

    def select_covered(self, *models: str) -> ScoredPeople:
        """Return the people who have a prediction from all of `models`."""
        if any(name not in self._covered for name in models):
            return self.people.empty_subset
        partial = frozenset(self._partial.intersection(models))
        if partial not in self._subsets:
            covered = np.logical_and.reduce([self._covered[name] for name in partial])
            self._subsets[partial] = self.people.select_people(covered)
        return self._subsets[partial]

    def _get_estimate(
        self, model: str, metric: str, people: ScoredPeople, by_fold: bool
    ) -> Estimate:
        key = model, metric, people, by_fold and metric in RANKING_METRICS
        if key not in self._estimates:
            self._estimates[key] = self._compute_estimate(*key)
        return self._estimates[key]

    def get_scores(self, model: str, people: ScoredPeople) -> Floats:
        """Return the scores (people,) of `model` for a result of `select_covered`."""
        if not people.outcomes.n:
            return np.empty(0)
        scores = self._scores[model]
        return scores if people is self.people else scores[people.parent_indices]

    def _compute_estimate(
        self, model: str, metric: str, people: ScoredPeople, by_fold: bool
    ) -> Estimate:
        entry = self._model_scores[model]
        outcomes = people.outcomes
        risk = self.get_scores(model, people)
        if self.people.outcomes.n and not outcomes.n:
            return Estimate(note=NO_PREDICTIONS)
        if metric in RANKING_METRICS:
            return RANKING_METRICS[metric](
                outcomes, risk, people.compute_groups(by_fold, metric == "auc_matched")
            )
        if metric == "observed_risk":
            return people.observed_risk
        if entry.ranks_only:
            return Estimate(note="a model that only ranks has no absolute risk")
        if metric == "ici":
            return self._fit_spline(model, people).estimate_ici()
        return ABSOLUTE_RISK_METRICS[metric](outcomes, risk)

    def _fit_spline(self, model: str, people: ScoredPeople) -> CalibrationSpline:
        """Fit the calibration spline, and store its curve for the calibration plot."""
        spline = CalibrationSpline(people.outcomes, self.get_scores(model, people))
        self._smooth_curves[model, people] = spline.compute_curve()
        return spline

    def _compute_coverage(self, model: str) -> Estimate:
        if not self.people.outcomes.n:
            return Estimate(note="nobody is at risk")
        count, total = self.select_covered(model).outcomes.n, self.people.outcomes.n
        se = np.sqrt(count * (total - count) / total**3)
        estimate = Estimate.from_proportion(count / total, np.array([se]), total)
        return replace(estimate, influence=None)
