"""The Cox partial likelihood for hundreds of sparse terms."""

import numpy as np
from scipy import sparse

from riskbench import Floats
from riskbench.models.cox.history_design import HistoryTerms
from riskbench.models.cox.likelihood import (
    AgeFollowUp,
    Likelihood,
    LikelihoodPoint,
    compute_gram_matrix,
)

BAND_YEARS = 2.0
MAX_INFORMATION_ROWS = 30_000


class SparseLikelihood(Likelihood):
    """A partial likelihood with an exact value, gradient and maximum, but approximate information.

    The information centres terms within bands of entry age, since each risk set's mean would be a
    dense row. Above `MAX_INFORMATION_ROWS` rows it uses a weighted subsample.

    Args:
        terms: The design matrix.
        follow_up: The risk interval of each row.
        draw: A uniform number per row, which selects the subsample.
    """

    def __init__(self, terms: HistoryTerms, follow_up: AgeFollowUp, draw: Floats) -> None:
        super().__init__(follow_up)
        self.terms, self._draw = terms, draw
        self._observed = follow_up.weight * follow_up.event
        # Bands use entry age, since exit age would separate cases from those who entered with them.
        self._band = np.unique(follow_up.entry // BAND_YEARS, return_inverse=True)[1]

    def compute_predictor(self, coef: Floats) -> Floats:
        return self.terms.compute_predictor(coef)

    def compute_residuals(self, point: LikelihoodPoint) -> Floats:
        """Return the weighted martingale residuals at `point`, shape (people,)."""
        return self._observed - self.compute_expected_events(point)

    def compute_gradient(self, point: LikelihoodPoint) -> Floats:
        """Return the gradient of the log likelihood at `point`, shape (terms,)."""
        return self.terms.sum_columns(self.compute_residuals(point))

    def compute_information(self, point: LikelihoodPoint) -> Floats:
        """Return the approximate information at `point`, shape (terms, terms)."""
        terms, band = self.terms, self._band
        expected = np.maximum(self.compute_expected_events(point), 0)
        if len(expected) > MAX_INFORMATION_ROWS:
            importance = expected * (1 + np.diff(terms.codes.indptr))
            probability = np.minimum(MAX_INFORMATION_ROWS * importance / importance.sum(), 1)
            sampled = np.flatnonzero(self._draw < probability)
            terms = terms.take_rows(sampled)
            band = band[sampled]
            expected = expected[sampled] / probability[sampled]
        dense, codes = terms.dense, terms.codes
        weighted = codes.T.tocsr()
        weighted.data *= expected[weighted.indices]
        cross_products = weighted.tocsc() @ dense
        squares = np.block(
            [
                [compute_gram_matrix(dense, expected), cross_products.T],
                [cross_products, (weighted @ codes).toarray()],
            ]
        )
        bands = sparse.csc_array((expected, band, np.arange(len(expected) + 1)))
        sums = np.hstack([bands @ dense, (bands.tocsr() @ codes).toarray()])
        centred: Floats = squares - compute_gram_matrix(
            sums, 1 / np.maximum(bands.sum(axis=1), 1e-100)
        )
        return centred
