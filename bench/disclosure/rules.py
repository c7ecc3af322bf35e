"""Small-count suppression and rounding for results that leave a secure workspace."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.disclosure.redaction import Redactor


@dataclass(frozen=True)
class DisclosureRule:
    """Suppresses the small counts, from 1 to `hide_up_to`. With 0, all values are exact.

    Other counts are rounded to a `rounding_step` above that threshold, so that no sum or difference
    of them is a small count.
    """

    hide_up_to: int

    @property
    def rounding_step(self) -> int:
        """The smallest multiple of 5 above `hide_up_to`, or 1 if nothing is suppressed."""
        return (self.hide_up_to // 5 + 1) * 5 if self.hide_up_to else 1

    @property
    def suppression_note(self) -> str:
        """The `note` of a suppressed row."""
        return "hidden: it rests on a small count, or would give one away"

    @property
    def description(self) -> str:
        """The rule as text for a report."""
        if not self.hide_up_to:
            return "No count is suppressed or rounded."
        return (
            f"Counts of 1 to {self.hide_up_to} are suppressed, as are values from which one could "
            f"be derived. Other counts are rounded to a multiple of {self.rounding_step}."
        )

    def is_small(self, counts: ArrayLike) -> Bools:
        """Return whether each of `counts` is positive and at most `hide_up_to`."""
        counts = np.asarray(counts, float)
        return (counts > 0) & (counts <= self.hide_up_to)

    def round_counts(self, counts: ArrayLike) -> Floats:
        """Return `counts` rounded to `rounding_step`, with NaN for small counts."""
        counts = np.asarray(counts, float)
        nearest = (
            np.maximum(np.floor(counts / self.rounding_step + 0.5), counts > 0) * self.rounding_step
        )
        return np.where(self.is_small(counts), np.nan, nearest)

    def format_exact_count(self, count: float) -> str:
        """Round or suppress the exact `count`, and return it as text."""
        return self.format_rounded_count(float(self.round_counts(count)))

    def format_rounded_count(self, rounded_count: float) -> str:
        """Return `rounded_count`, a result of `round_counts`, as text."""
        if pd.isna(rounded_count):
            return f"{self.hide_up_to} or fewer"
        return (
            f"about {rounded_count:,.0f}"
            if self.hide_up_to and rounded_count
            else f"{rounded_count:,.0f}"
        )

    def round_significant(self, values: ArrayLike, digits: int = 3) -> Floats:
        """Round `values` to `digits` significant figures, unless `hide_up_to` is 0.

        At full precision, the counts could be recovered from the values.
        """
        values = np.asarray(values, float)
        if not self.hide_up_to:
            return values
        rounded = [float(f"{value:.{digits}g}") for value in values.ravel().tolist()]
        return np.reshape(rounded, values.shape)

    def select_suppressed_parts(self, *counts: ArrayLike) -> Bools:
        """Return a mask of the parts of a known total to suppress, shape (part_count,).

        Small parts are suppressed, and then the next smallest (complementary suppression) until the
        suppressed parts do not sum to a small count. Each of `counts` has shape (part_count,); pass
        cases and non-cases as two arguments.
        """
        parts = np.array(counts, float)
        is_suppressed = np.array(self.is_small(parts).any(axis=0))
        for index in np.argsort(parts.min(axis=0), kind="stable"):
            if self.is_small(parts[:, is_suppressed].sum(axis=1)).any():
                is_suppressed[index] = True
        return is_suppressed

    def select_curve_points(self, counts: ArrayLike, totals: ArrayLike) -> Ints:
        """Return the indices of the points of a curve that may be exported.

        Selected points differ by no small count from each other, from 0 or from `totals`. `counts`
        are cumulative, of shape (point_count, count_type_count), and `totals` broadcasts to it.
        """
        counts, indices = np.asarray(counts, float), list[int]()
        is_near_end = self.is_small(counts) | self.is_small(np.subtract(totals, counts))
        for index in np.flatnonzero(~is_near_end.any(axis=1)):
            if not (indices and self.is_small(np.abs(counts[index] - counts[indices[-1]])).any()):
                indices.append(int(index))
        return np.array(indices, np.int64)

    def redact_text(self, text: str) -> str:
        """Return the exportable part of a plain `text`, without using a cohort's ids or names."""
        return Redactor(self.hide_up_to > 0).redact_text(text)

    def is_rare(self, people_count: float) -> bool:
        """Return whether a name from the data that `people_count` people have must be withheld.

        A count of 0 is rare too: only excluded people have that name.
        """
        return self.hide_up_to > 0 and people_count <= self.hide_up_to

    def redact_table(
        self,
        table: pd.DataFrame,
        count_columns: Sequence[str] = ("n", "events"),
        extra_mask: Any = False,
    ) -> pd.DataFrame:
        """Return `table` with counts rounded, floats to four figures, and unsafe rows suppressed.

        Args:
            table: The exact values.
            count_columns: A row is suppressed if one of these, or the difference of two, is small.
            extra_mask: Further rows to suppress. A rate reveals its numerator, so pass the result
                of `select_suppressed_parts` if the rows sum to a known total.
        """
        if not self.hide_up_to or table.empty:
            return table
        exact_counts = table[list(count_columns)].to_numpy(float)
        has_small_difference = self.is_small(
            np.abs(exact_counts[:, :, None] - exact_counts[:, None, :])
        ).any(axis=(1, 2))
        is_suppressed = (
            self.is_small(exact_counts).any(axis=1) | has_small_difference | np.asarray(extra_mask)
        )
        redacted = table.copy()
        for name in table.select_dtypes("float").columns.difference(list(count_columns)):
            redacted[name] = np.where(is_suppressed, np.nan, self.round_significant(table[name], 4))
        for name in count_columns:
            rounded = np.where(is_suppressed, np.nan, self.round_counts(table[name]))
            redacted[name] = pd.Series(rounded, dtype="Int64").array
        notes = table["note"] if "note" in table else pd.Series("", table.index)
        return redacted.assign(note=notes.mask(is_suppressed, self.suppression_note))
