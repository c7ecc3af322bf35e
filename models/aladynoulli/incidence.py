"""Age-specific incidence and prevalence at entry, which initialize μ in both estimators."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from riskbench import Bools, Floats
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.records import SEXES, RiskRecords

# A disease is sex-specific if the other has under 1% of the cases that its share of the time
# at risk would give it, and those would be at least this many. The 1% allows for coding errors.
MIN_EXPECTED_CASES = 10
MAX_MISCODED_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class IncidenceTable:
    """Weighted `cases` and their denominator `exposure`, each of shape (sexes, bands, rows)."""

    cases: Floats
    exposure: Floats

    @classmethod
    def from_incident_cases(cls, records: RiskRecords, weight: Floats, bands: AgeGrid) -> Self:
        """Count incident cases and person-years at risk, with one `weight` per person."""
        sex_count, gaps = len(SEXES), records.find_gaps()
        observed = bands.sum_person_years(records.stop, weight, records.sex, sex_count)
        observed = observed - bands.sum_person_years(records.start, weight, records.sex, sex_count)
        group = weight[gaps.person], records.sex[gaps.person] * records.row_count + gaps.row
        gap_years = bands.sum_person_years(gaps.stop, *group, sex_count * records.row_count)
        gap_years = gap_years - bands.sum_person_years(
            gaps.start, *group, sex_count * records.row_count
        )
        exposure = observed[:, :, None] - gap_years.reshape(
            sex_count, records.row_count, -1
        ).swapaxes(1, 2)
        events = records.events.filter_entries(records.is_incident)
        cases = np.zeros_like(exposure)
        index = records.sex[events.person], bands.find_band_before(events.age), events.kind
        np.add.at(cases, index, weight[events.person])
        return cls(cases, np.maximum(exposure, 0))

    @classmethod
    def from_prevalent_cases(cls, records: RiskRecords, weight: Floats, bands: AgeGrid) -> Self:
        """Count cases prevalent at entry. Each non-case has an exposure of 1, and each case 1/2."""
        band = bands.find_band_after(records.start)
        events = records.events.filter_entries(~records.is_incident)
        people = np.zeros((len(SEXES), bands.count, 1))
        np.add.at(people[:, :, 0], (records.sex, band), weight)
        cases = np.zeros((len(SEXES), bands.count, records.row_count))
        index = records.sex[events.person], band[events.person], events.kind
        np.add.at(cases, index, weight[events.person])
        return cls(cases, people - cases / 2)

    def count_cases_by_sex(self) -> tuple[Floats, Floats]:
        """Return observed cases and those expected from age alone, each (sexes, rows)."""
        exposure_fraction = self.exposure / np.maximum(self.exposure.sum(0), 1e-9)
        return self.cases.sum(1), (exposure_fraction * self.cases.sum(0)).sum(1)

    def infer_allowed_sexes(self) -> Bools:
        """Return a mask (sexes, rows) that is false for the other sex of a sex-specific disease."""
        observed, expected = self.count_cases_by_sex()
        return (expected < MIN_EXPECTED_CASES) | (observed >= MAX_MISCODED_FRACTION * expected)

    def fit_log_rate(self, allowed: Bools, bands: AgeGrid) -> Floats:
        """Return the smoothed log rate (bands, rows), pooling the sexes in `allowed`.

        It is the MAP of cases_t ~ Poisson(exposure_t · exp(f_t)), by Newton's method. f has a
        weakly penalised intercept and a Gaussian-process prior in age.
        """
        cases = np.einsum("smr,sr->rm", self.cases, allowed)
        exposure = np.einsum("smr,sr->rm", self.exposure, allowed)
        # Half a case keeps the level finite for a row that has none.
        crude_log_rate = np.log(
            (cases.sum(1, keepdims=True) + 0.5) / (exposure.sum(1, keepdims=True) + 1)
        )
        design = np.vstack([5 * np.ones(bands.count), 2 * bands.build_basis(1 / 3, 7)])
        coefficients = np.zeros((len(cases), len(design)))
        for _ in range(100):
            expected = exposure * np.exp(crude_log_rate + coefficients @ design)
            gradient = (cases - expected) @ design.T - coefficients
            information = (design * expected[:, None]) @ design.T + np.eye(len(design))
            step = np.linalg.solve(information, gradient[..., None])[..., 0]
            max_change = np.abs(step @ design).max(1, keepdims=True)
            coefficients += step / np.maximum(max_change, 1)
            if max_change.max(initial=0) < 1e-6:
                break
        return np.asarray(crude_log_rate + coefficients @ design).T
