"""An audit of which sums of a table's cells can be exported without revealing its small cells."""

import numpy as np

from riskbench.core.arrays import Floats
from riskbench.disclosure.rules import DisclosureRule

TOLERANCE = 1e-6


class CellAudit:
    """Records the linear combinations of the cell `counts` that a reader may know exactly.

    They are safe unless they determine a non-negative combination of small cells, such as one cell
    or the sum of two. Empty cells must be suppressed like small ones. The total is always known.
    """

    def __init__(self, counts: Floats, rule: DisclosureRule) -> None:
        self._is_suppressed = counts.ravel() <= rule.hide_up_to
        self._is_small = rule.is_small(counts.ravel())
        self._known: list[Floats] = [np.ones(counts.size)]

    def add_combinations(self, combinations: list[Floats]) -> None:
        """Record `combinations`, each of which has a coefficient per cell, as exported."""
        self._known += [combination.ravel() for combination in combinations]

    def is_safe(self, combinations: list[Floats]) -> bool:
        """Return whether `combinations` may be exported in addition to those recorded."""
        from scipy.optimize import nnls

        if not (combinations and self._is_small.any()):
            return True
        known = np.array([*self._known, *(combination.ravel() for combination in combinations)])
        # The reader can compute exactly the combinations that this projection maps to 0.
        residual = np.eye(known.shape[1]) - np.linalg.pinv(known, TOLERANCE) @ known
        system = np.vstack([residual, self._is_small])[:, self._is_suppressed]
        target = np.append(np.zeros(len(residual)), 1.0)
        return bool(nnls(system.round(12), target)[1] > TOLERANCE)
