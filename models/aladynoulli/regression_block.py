"""The rows of the direct effects' regression, in blocks that share a landmark."""

from torch import Tensor

from riskbench.models.aladynoulli.direct_effects import DirectFeatures


class RegressionBlock:
    """Rows of the regression that share a landmark.

    Args:
        landmark_index: Selects the intercepts.
        features: The rows' x and z.
        cases: Unweighted event indicators, of shape (intervals, rows, outcomes).
        weight: Shape (rows, 1).
        expected: Weighted expected counts, shaped like `cases`. Stored as `fitted`, which the
            regression updates in place.
    """

    def __init__(
        self,
        landmark_index: int,
        features: DirectFeatures,
        cases: Tensor,
        weight: Tensor,
        expected: Tensor,
    ) -> None:
        self.landmark_index, self.features, self.fitted = landmark_index, features, expected
        self._cases, self._weight = cases, weight

    def count_cases(self) -> Tensor:
        """Return the weighted cases, of shape (intervals, rows, outcomes)."""
        return self._cases * self._weight

    def compute_residuals(self) -> Tensor:
        """Return observed minus fitted counts, of shape (rows, outcomes)."""
        return (self.count_cases() - self.fitted).sum(0)

    def compute_leverage(self, centre: Tensor, variance: Tensor) -> Tensor:
        """Return Σ (x − `centre`)² · `variance`: each row's leverage on its own x · β.

        Both arguments have shape (terms of x, outcomes), and the result (rows, outcomes).
        """
        design, weighted_centre = self.features.persistent, centre * variance
        leverage = design.to_squared().apply_coefficients(variance)
        leverage.sub_(design.apply_coefficients(weighted_centre), alpha=2)
        return leverage.add_((weighted_centre * centre).sum(0))
