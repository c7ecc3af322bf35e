"""Fitting of the hazards, with out-of-fold copies for recalibration."""

from collections.abc import Sequence
from dataclasses import replace
from textwrap import shorten
from typing import Any

import numpy as np

from riskbench import (
    Cohort,
    Context,
    Floats,
    History,
    Ints,
    UserError,
    Window,
    assign_inner_folds,
)
from riskbench.models.classifier.boosting import GradientBoosting
from riskbench.models.classifier.estimators import fit_estimator, predict_log_odds
from riskbench.models.classifier.hazards import Hazards, Inputs, PoolFit
from riskbench.models.classifier.logistic import Block, fit_logistic
from riskbench.models.classifier.sampling import BASE_RATIO, DEATH, LandmarkTable
from riskbench.models.classifier.scores import FOLD_COUNT, Scores, fit_scores
from riskbench.models.classifier.trees import BoostedModel

#: The estimator is fitted to at most about this many rows.
MAX_ROWS = 300_000
#: One in this many people is held out for early stopping.
VALIDATION_FOLD_COUNT = 4
MIN_SLOPE = 0.05


class Trainer:
    """Samples the rows of each cause, and fits classifiers to pools of causes.

    Args:
        train: The training people, in order of id.
        table: Their features.
        context: The seed, and whether death competes.
        with_scores: Whether the estimator's input includes the cause-specific scores.

    Attributes:
        samples: The rows of each cause that has events, by name. Death is last.
    """

    def __init__(
        self, train: Cohort, table: LandmarkTable, context: Context, with_scores: bool
    ) -> None:
        self._train, self._table, self._seed = train, table, context.seed
        self._rng = np.random.default_rng(context.seed)
        causes = sorted(train.endpoints, key=lambda endpoint: endpoint.name)
        causes += [DEATH] if context.death == "compete" else []
        self.samples = {
            cause.name: sample
            for cause in causes
            if (sample := table.draw_sample(cause, self._rng)) is not None
        }
        self._fold = assign_inner_folds(train, FOLD_COUNT, context.seed, "classifier")
        self._is_validation = (
            assign_inner_folds(train, VALIDATION_FOLD_COUNT, context.seed, "early stopping") == 0
        )
        self._fold_scores: Sequence[Scores | None] = [None] * FOLD_COUNT
        self._scores: Scores | None = None
        if with_scores and self.samples:
            self._fold_scores = fold_scores = fit_scores(train, table, self.samples, self._fold)
            # A refit would be shrunk less than the scores from which the estimator learns.
            self._scores = Scores.from_average(fold_scores)
        self._pools: list[PoolFit] = []
        # For each pool, the fits without the even folds and without the odd folds.
        self._half_fits: list[list[PoolFit]] = []

    def fit_pool(self, estimator: Any, names: Sequence[str], cross_fit: bool) -> None:
        """Fit a copy of `estimator` to the causes `names`, and with `cross_fit` to each half too.

        Raises:
            UserError: If the estimator fails.
        """
        causes = {index: name for index, name in enumerate(self.samples) if name in names}
        block, person = self._build_block(causes)
        feature_names = Inputs(self._table.design, self._scores, causes).names
        is_weighted = bool(np.ptp(self._train.weights))

        def fit_rows(rows: Ints | slice) -> PoolFit:
            subset = block.take_rows(rows)
            if subset.labels.all() or not subset.labels.any():
                constant = np.append(-np.log(BASE_RATIO), np.zeros(len(feature_names)))
                return PoolFit(causes, BoostedModel(constant, {}))
            is_validation = self._is_validation[person[rows]]
            if isinstance(estimator, GradientBoosting):
                indicators = range(len(feature_names))[-len(causes) :] if len(causes) > 1 else ()
                return PoolFit(causes, estimator.fit(subset, is_validation, indicators))
            arguments = feature_names, is_validation, is_weighted, self._seed
            return PoolFit(causes, fit_estimator(estimator, subset, *arguments))

        try:
            fits = [fit_rows(slice(None))]
            # Some estimators fail only at prediction time.
            predict_log_odds(fits[0].estimator, block.terms[:100], feature_names)
            log_odds = np.zeros(len(person))
            for half in range(2 if cross_fit else 0):
                is_held_out = self._fold[person] % 2 == half
                fits.append(fit_rows(np.flatnonzero(~is_held_out)))
                if is_held_out.any():
                    x = block.terms[is_held_out]
                    log_odds[is_held_out] = predict_log_odds(fits[-1].estimator, x, feature_names)
        except UserError:
            raise
        except Exception as error:  # The libraries have no common exception type.
            message = shorten(str(error) or repr(error), 200)
            raise UserError(f"{type(estimator).__name__} failed: {message}") from error
        if cross_fit:
            intercept, slope = _fit_calibration(log_odds, block)
            fits = [replace(fit, intercept=intercept, slope=slope) for fit in fits]
        self._pools.append(fits[0])
        self._half_fits.append(fits[1:])

    def build_hazards(self) -> Hazards:
        """Return the hazards of the pools that were fitted, from all training people."""
        hazard_per_odds = np.array([sample.hazard_per_odds for sample in self.samples.values()])
        return Hazards(self._table.design, self._scores, self._pools, hazard_per_odds)

    def predict_out_of_fold(self, history: History, windows: Sequence[Window]) -> Floats:
        """Return the risks of training people, each from fits that did not include them."""
        names = [endpoint.name for endpoint in self._train.endpoints]
        ids = self._train.people["id"].to_numpy(str)
        fold = self._fold[np.searchsorted(ids, history.people["id"].to_numpy(str))]
        risks = np.empty((len(history), len(names), len(windows)), np.float32)
        for index, scores in enumerate(self._fold_scores):
            pools = [fits[index % 2] for fits in self._half_fits]
            hazards = replace(self.build_hazards(), scores=scores, pools=pools)
            rows = np.flatnonzero(fold == index)
            risks[rows] = hazards.compute_risks(history.take(rows), windows, names)
        return risks

    def _build_block(self, causes: dict[int, str]) -> tuple[Block, Ints]:
        """Return the estimator's rows for `causes`, with out-of-fold scores, and their people."""
        samples = {index: self.samples[name] for index, name in causes.items()}
        max_size = _find_size_limit([len(sample.row) for sample in samples.values()], MAX_ROWS)
        blocks, people = [], []
        for index, sample in samples.items():
            sample = sample.thin_rows(max_size / len(sample.row), self._rng)
            fold = self._fold[self._table.person[sample.row]]
            for held_out, scores in enumerate(self._fold_scores):
                part = sample.take_rows(np.flatnonzero(fold == held_out))
                inputs = Inputs(self._table.design, scores, causes)
                _, x = next(inputs.iter_batches(self._table.build_terms(part), [index]))
                blocks.append(Block(x, part.is_case, part.weight))
                people.append(self._table.person[part.row])
        return Block(*map(np.concatenate, zip(*blocks, strict=True))), np.concatenate(people)


def _find_size_limit(sizes: Sequence[int], total: int) -> float:
    """Return the largest limit at which `sizes`, each cut to it, sum to at most `total`."""
    ordered = np.sort(sizes)
    limits = (total - np.cumsum(ordered) + ordered) / np.arange(len(ordered), 0, -1)
    return float(limits.max())


def _fit_calibration(log_odds: Floats, block: Block) -> tuple[float, float]:
    """Return the intercept and the positive slope that best map `log_odds` to the labels."""
    intercept, slope = fit_logistic(lambda: [block._replace(terms=log_odds[:, None])], [""])[0]
    if slope < MIN_SLOPE:
        intercept += (slope - MIN_SLOPE) * np.average(log_odds, weights=block.weight)
    return float(intercept), float(max(slope, MIN_SLOPE))
