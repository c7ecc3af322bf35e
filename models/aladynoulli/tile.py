"""Tiles: the records of a same-sex group of people, as tensors for the sparse likelihoods."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from riskbench import Floats, Ints
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.records import RiskRecords, concatenate_columns
from riskbench.models.torch_tools.pairs import SparsePairs
from riskbench.models.torch_tools.tensors import as_tensor

# People per tile, for computations that hold λ at every year of age.
TILE_SIZE = {"cpu": 448, "cuda": 8192}


@dataclass(frozen=True, eq=False)
class Tile:
    """The records of people of one sex.

    The likelihoods first count everyone as at risk of every row for `exposure` years, and then
    subtract `gaps`. In `gaps` and `events`, cells index (span, people) and entries (span, rows).

    Attributes:
        sex: Index in `SEXES`.
        span: The bands in which any of the people is observed.
        exposure_and_entry: Shape (span, 2, people): years observed, and an entry-band indicator.
        gaps: Years observed but not at risk.
        events: The diagnoses that enter the likelihood.
    """

    sex: int
    span: slice
    exposure_and_entry: Tensor
    gaps: SparsePairs
    events: SparsePairs

    @property
    def exposure(self) -> Tensor:
        """Years observed, of shape (span, people)."""
        return self.exposure_and_entry[:, 0]

    @cached_property
    def event_person(self) -> Tensor:
        """The person index of each of `events`."""
        return self.events.cell % self.exposure_and_entry.shape[2]

    @cached_property
    def gap_has_event(self) -> Tensor:
        """For each of `gaps`, 1 if it starts with one of `events`, and otherwise 0."""
        gaps, events = (
            pairs.cell.long() * pairs.entry_count + pairs.entry
            for pairs in (self.gaps, self.events)
        )
        indicator = torch.zeros_like(self.gaps.amount)
        return indicator.index_fill_(0, torch.searchsorted(gaps, events), 1)

    @classmethod
    def from_records(
        cls,
        records: RiskRecords,
        bands: AgeGrid,
        device: torch.device,
        prevalence_offset: Floats | None = None,
    ) -> Self:
        """Build the tile of `records`, whose people must be of one sex.

        With `prevalence_offset` (bands, rows), a prevalent case counts as an event in that many
        extra years at risk. Without it, a prevalent case only ends the time at risk.
        """
        sex, person_count = int(records.sex[0]), len(records)
        entry_band = bands.find_band_after(records.start)
        first_band = int(entry_band.min())
        span = slice(
            first_band, int(max(entry_band.max(), bands.find_band_before(records.stop).max())) + 1
        )
        span_bands = np.arange(span.start, span.stop)[:, None]

        def build_pairs(person: Ints, row: Ints, band: Ints, amount: Floats) -> SparsePairs:
            cell = (band - first_band) * person_count + person
            entry = (band - first_band) * records.row_count + row
            shape = len(span_bands) * person_count, len(span_bands) * records.row_count
            return SparsePairs(cell, entry, amount, shape, device)

        events, incident = records.events, records.is_incident
        band = np.where(incident, bands.find_band_before(events.age), entry_band[events.person])
        gaps = _split_gaps_by_band(records, bands)
        in_likelihood = incident | (prevalence_offset is not None)
        if prevalence_offset is None:
            # An event at the very end of a year, or of follow-up, opens an empty gap.
            incident_cases = events.person[incident], events.kind[incident], band[incident]
            gaps = tuple(concatenate_columns(gaps, (*incident_cases, np.zeros(incident.sum()))))
        else:
            # The probability of being prevalent is 1 - exp(-x), whose log is close to log x - x/2.
            prevalent_cases = events.person[~incident], events.kind[~incident], band[~incident]
            half_offsets = (
                *prevalent_cases,
                prevalence_offset[prevalent_cases[2], prevalent_cases[1]] / 2,
            )
            gaps = tuple(concatenate_columns(gaps, half_offsets))
        exposure = bands.compute_overlap(records.start, records.stop, span_bands)
        return cls(
            sex=sex,
            span=span,
            exposure_and_entry=as_tensor(
                np.stack([exposure, span_bands == entry_band], axis=1), device
            ),
            gaps=build_pairs(*gaps),
            events=build_pairs(
                events.person[in_likelihood],
                events.kind[in_likelihood],
                band[in_likelihood],
                np.ones(in_likelihood.sum()),
            ),
        )

    def to_float64(self) -> Self:
        """Return the tile with its exposure and gaps in float64."""
        gaps = self.gaps.with_amount(self.gaps.amount.double())
        return replace(self, exposure_and_entry=self.exposure_and_entry.double(), gaps=gaps)


def _split_gaps_by_band(records: RiskRecords, bands: AgeGrid) -> tuple[Ints, Ints, Ints, Floats]:
    """Return the person, row, band and years of each intersection of a gap with a band."""
    gaps = records.find_gaps()
    first_band = bands.find_band_after(gaps.start)
    band_counts = np.maximum(bands.find_band_before(gaps.stop) - first_band + 1, 0)
    gap_index = np.repeat(np.arange(len(first_band)), band_counts)
    band = (
        np.arange(len(gap_index)) - (np.cumsum(band_counts) - band_counts - first_band)[gap_index]
    )
    years = bands.compute_overlap(gaps.start[gap_index], gaps.stop[gap_index], band)
    return gaps.person[gap_index], gaps.row[gap_index], band, years
