"""Summaries of the signature loadings θ, computed in one pass over the cohort."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from riskbench.core.arrays import Floats, Ints
from riskbench.data.cohort import Cohort
from riskbench.modeling.signatures import Interpretable

CHUNK_SIZE = 50_000


@dataclass(frozen=True, eq=False)
class Loadings:
    """Summaries of θ for everyone. θ itself is too large to retain except for selected rows.

    Attributes:
        ages: Age grid of the fit in years, shape (age_count,).
        mean: θ̄, the mean over `ages`, shape (person_count, signature_count).
        area: AEX, the trapezoidal area under θ in years, with the shape of `mean`.
        reference: Cohort mean θ, shape (age_count, signature_count).
        by_group: Mean θ of each nonempty group, with the shape of `reference`.
        group_sizes: Number of people in each nonempty group.
        retained_rows: Sorted cohort rows for which θ is retained.
        retained_theta: Their θ, shape (retained_count, age_count, signature_count).
    """

    ages: Floats
    mean: Floats
    area: Floats
    reference: Floats
    by_group: dict[str, Floats]
    group_sizes: dict[str, int]
    retained_rows: Ints
    retained_theta: Floats

    @classmethod
    def of(
        cls,
        model: Interpretable,
        cohort: Cohort,
        keep: Iterable[Ints] = (),
        groups: pd.Categorical | None = None,
        progress: Callable[[float], None] = lambda share: None,
    ) -> Self:
        """Compute the loadings of `cohort` under the fitted `model`.

        Args:
            model: A fitted model with signatures.
            cohort: The people, with complete histories.
            keep: Arrays of cohort rows for which to retain θ at every age.
            groups: Each person's group, for `by_group`.
            progress: Called with the fraction of people processed.
        """
        signatures = model.signatures()
        ages, shape = signatures.ages, (len(signatures.ages), signatures.psi.shape[1])
        retained_rows = np.unique(np.concatenate([np.arange(0), *keep]))
        retained_theta = np.empty((len(retained_rows), *shape), np.float32)
        retained_index = np.full(len(cohort), -1)
        retained_index[retained_rows] = np.arange(len(retained_rows))
        labels = [] if groups is None else list(groups.categories)
        group = np.full(len(cohort), -1) if groups is None else groups.codes
        mean, area = np.full((2, len(cohort), shape[1]), np.nan)
        # The last entry of `sums` accumulates the people without a group.
        sums, processed_count = np.zeros((len(labels) + 1, *shape)), 0
        age_weights = np.stack(
            [np.full(len(ages), 1 / len(ages)), np.trapezoid(np.eye(len(ages)), ages)],
            dtype=np.float32,
        )
        for rows, theta in _iter_loading_chunks(model, cohort):
            mean[rows], area[rows] = (age_weights @ theta).swapaxes(0, 1)
            # Multiply in θ's dtype, so that θ is not copied.
            membership = group[rows] == np.array([*range(len(labels)), -1])[:, None]
            sums += np.tensordot(membership.astype(theta.dtype), theta, axes=1)
            is_retained = retained_index[rows] >= 0
            retained_theta[retained_index[rows[is_retained]]] = theta[is_retained]
            processed_count += len(rows)
            progress(processed_count / len(cohort))
        counts = np.bincount(group[group >= 0], minlength=len(labels))
        sizes = {labels[index]: int(counts[index]) for index in np.flatnonzero(counts)}
        by_group: dict[str, Floats] = {
            labels[index]: sums[index] / counts[index] for index in np.flatnonzero(counts)
        }
        return cls(
            ages,
            mean,
            area,
            sums.sum(0) / len(cohort),
            by_group,
            sizes,
            retained_rows,
            retained_theta,
        )

    def get_theta(self, rows: Ints) -> Floats:
        """Return θ of the retained `rows`, shape (row_count, age_count, signature_count)."""
        return self.retained_theta[self._find_retained_indices(rows)]

    def interpolate_theta(self, rows: Ints, ages: Floats) -> Floats:
        """Interpolate θ of the retained `rows` linearly at `ages`, shape (row_count, time_count).

        Returns:
            Shape (row_count, time_count, signature_count).
        """
        indices = self._find_retained_indices(rows)[:, None]
        return self._interpolate_ages(
            ages, lambda age_indices: self.retained_theta[indices, age_indices]
        )

    def interpolate_reference(self, ages: Floats) -> Floats:
        """Interpolate `reference` linearly at `ages`, adding a last axis of signatures."""
        return self._interpolate_ages(
            ages, lambda age_indices: self.reference.astype(np.float32)[age_indices]
        )

    def _interpolate_ages(self, ages: Floats, get_values: Callable[[Ints], Floats]) -> Floats:
        position = np.interp(ages, self.ages, np.arange(len(self.ages)))
        lower = get_values(np.floor(position).astype(int))
        fraction = (position % 1).astype(np.float32)[..., None]
        return lower + fraction * (get_values(np.ceil(position).astype(int)) - lower)

    def _find_retained_indices(self, rows: Ints) -> Ints:
        if not np.isin(rows, self.retained_rows).all():
            raise ValueError("θ was not retained for these people. Pass their rows in `keep`.")
        return np.searchsorted(self.retained_rows, rows)


def _iter_loading_chunks(model: Interpretable, cohort: Cohort) -> Iterator[tuple[Ints, Floats]]:
    """Yield rows and their θ in chunks, since a model allocates arrays for its whole input."""
    for chunk_rows in np.array_split(np.arange(len(cohort)), -(-len(cohort) // CHUNK_SIZE)):
        for rows, theta in model.loadings(cohort.take(chunk_rows)):
            yield chunk_rows[rows], theta


def withholding(cohort: Cohort, columns: Iterable[str]) -> Cohort:
    """Return `cohort` with `columns` set to missing for everyone.

    A new fit then omits these columns, and an existing fit imputes their mean.
    """
    missing_columns = dict.fromkeys(columns, np.full(len(cohort), np.nan, np.float32))
    return replace(
        cohort, people=pd.DataFrame(dict(cohort.people.items()) | missing_columns, copy=False)
    )
