"""Encoding of people at landmarks as the network's inputs, for training and prediction alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from riskbench import (
    TIME_TOLERANCE,
    Bools,
    Cohort,
    Covariates,
    Floats,
    History,
    Ints,
    MeasurementFeatures,
    select_covariate_columns,
)
from riskbench.models.aladynoulli.layout import MIN_LEVEL_COUNT
from riskbench.models.torch_tools.pairs import SparsePairs
from riskbench.models.torch_tools.tensors import as_tensor

#: The covariates that are valid before recruitment. Any other could reveal an earlier outcome.
TIME_INVARIANT_COVARIATES = ("sex", "prs_*", "pc_*", "family_history*")
#: A recent diagnosis has the weight exp(−years since / `DECAY_YEARS`), and 0 after `RECENT_YEARS`.
DECAY_YEARS, RECENT_YEARS = 1.0, 5.0
#: Standardised covariates are clipped to this many standard deviations.
MAX_COVARIATE = 10.0
#: In the size of a batch, this many tokens count as one more person.
TOKENS_PER_PERSON = 64


class Timelines(NamedTuple):
    """People's encoded records on the host.

    Attributes:
        code: Each token's index in the vocabulary, shape (tokens,).
        age: Each token's age in years, shape (tokens,).
        starts: The index of each person's first token, and then the token count.
        covariates: Standardised terms, shape (people, covariate terms).
        is_male: Shape (people,).
        recruitment_age: In years, shape (people,).
        start_age: The start of records in years, shape (people,).
    """

    code: Ints
    age: Floats
    starts: Ints
    covariates: Floats
    is_male: Bools
    recruitment_age: Floats
    start_age: Floats

    def split_batches(self, batch_size: int) -> list[slice]:
        """Return slices of about `batch_size` people, or fewer if their histories are long."""
        sizes = np.arange(len(self.starts)) + self.starts / TOKENS_PER_PERSON
        targets = np.linspace(0, sizes[-1], int(np.ceil(sizes[-1] / batch_size)), endpoint=False)
        edges = np.unique([*np.searchsorted(sizes, targets), len(sizes) - 1])
        return [slice(*bounds) for bounds in pairwise(edges.tolist())]


class Landmarks(NamedTuple):
    """The rows of a batch on the host.

    Attributes:
        person: Indices into `Timelines`, in increasing order, shape (rows,).
        age: The age at the cut-off in years, shape (rows,).
        offset: Years since recruitment, shape (rows,).
        measurements: The terms of `MeasurementFeatures`, shape (rows, measurement terms).
    """

    person: Ints
    age: Floats
    offset: Floats
    measurements: Floats

    def list_pairs(self, timelines: Timelines) -> tuple[Ints, Ints, Floats]:
        """Return each pair's row, token, and years from the token to the landmark.

        The years are negative for a token after the landmark.
        """
        first_token = timelines.starts[self.person]
        counts = timelines.starts[self.person + 1] - first_token
        row = np.repeat(np.arange(len(counts)), counts)
        token = np.arange(len(row)) + (first_token + counts - np.cumsum(counts))[row]
        return row, token, self.age[row] - timelines.age[token]


class Pairs(SparsePairs):
    """Sparse pairs whose lazy indices can be copied to the device before a training step."""

    def load_row_indices(self) -> None:
        """Load the indices of `cell` and `sum_by_cell`."""
        _ = self.cell, self._pair_indices

    def load_column_indices(self) -> None:
        """Load the indices of `sum_cells_by_entry`."""
        _ = self._by_entry


class Inputs(NamedTuple):
    """One batch on the device.

    Attributes:
        token_code: Indices in the vocabulary, shape (tokens,).
        token_age: In years, shape (tokens,).
        token_person: A positive label of each token's person, shape (tokens,).
        history: The (row, token) pairs up to each landmark, with the years since the token.
        diagnosed: The same pairs as (row, code), with the amount 1.
        recent: Those of `diagnosed` within `RECENT_YEARS`, with their decayed weight.
        age: The age at the landmark in years, shape (rows,).
        offset: Years since recruitment, shape (rows,).
        sex: −0.5 for female and 0.5 for male, shape (rows,).
        log_totals: log(1 + x) of the diagnosis count, of the total weight of recent diagnoses, and
            of the years of records; shape (rows, 3).
        features: The covariate terms and then the measurement terms, shape (rows, terms).
    """

    token_code: Tensor
    token_age: Tensor
    token_person: Tensor
    history: Pairs
    diagnosed: Pairs
    recent: Pairs
    age: Tensor
    offset: Tensor
    sex: Tensor
    log_totals: Tensor
    features: Tensor

    def load_indices(self) -> None:
        """Copy to the device all indices that a training step needs."""
        self.history.load_row_indices()
        self.diagnosed.load_column_indices()
        self.recent.load_column_indices()


@dataclass(frozen=True, eq=False)
class InputEncoder:
    """The vocabulary and scales of a training set. Build it with `learn`.

    Attributes:
        codes: The vocabulary, from the most to the least frequent code. Other codes are ignored.
        covariates: The encoding of the baseline columns.
        measurements: The encoding of the repeated measurements.
    """

    codes: tuple[str, ...]
    covariates: Covariates
    measurements: MeasurementFeatures

    @classmethod
    def learn(
        cls,
        train: Cohort,
        covariates: Sequence[str],
        measurements: Sequence[str],
        min_cases: int,
    ) -> Self:
        """Derive the encoder from `train`. The other arguments are those of `Transformer`."""
        diagnoses = train.diagnoses.drop_rare_names(min_cases)
        ranked = sorted(zip(-diagnoses.count_people(), diagnoses.names, strict=True))
        return cls(
            tuple(code for _, code in ranked),
            Covariates.learn(train.people, covariates, max(min_cases, MIN_LEVEL_COUNT)),
            MeasurementFeatures.learn(train, measurements),
        )

    def encode_timelines(self, source: Cohort | History) -> Timelines:
        """Encode all records of `source`, whose `start_age` must be complete."""
        diagnoses, people = source.diagnoses.select(self.codes), source.people
        order = np.lexsort((diagnoses.kind, diagnoses.age, diagnoses.person))
        return Timelines(
            diagnoses.kind[order],
            diagnoses.age[order],
            np.searchsorted(diagnoses.person[order], np.arange(len(people) + 1)),
            self.covariates(people).clip(-MAX_COVARIATE, MAX_COVARIATE).astype(np.float32, "C"),
            (people["sex"] == "male").to_numpy(),
            people["recruitment_age"].to_numpy(float),
            people["start_age"].to_numpy(float),
        )

    def find_time_varying_terms(self) -> Bools:
        """Return a mask of the covariate terms that are unknown before recruitment."""
        columns = [name for name, _ in self.covariates.terms]
        invariant = select_covariate_columns(TIME_INVARIANT_COVARIATES, [*columns, "sex"])
        return np.array([name not in invariant for name in columns], bool)

    def build_inputs(
        self, timelines: Timelines, landmarks: Landmarks, device: torch.device
    ) -> Inputs:
        """Return the inputs of at least one landmark. A row reads no token after its cut-off."""
        person, row_count = landmarks.person, len(landmarks.person)
        row, token, years = landmarks.list_pairs(timelines)
        past = np.flatnonzero(years >= -TIME_TOLERANCE)
        row, token, years = row[past], token[past], years[past].clip(0)
        code, recent = timelines.code[token], np.flatnonzero(years < RECENT_YEARS)
        decay = np.exp(-years[recent] / DECAY_YEARS)
        # The tokens after a person's last landmark need no encoding.
        tokens, token_index = np.unique(token, return_inverse=True)
        totals = [
            np.bincount(row, minlength=row_count),
            np.bincount(row[recent], decay, row_count),
            (landmarks.age - timelines.start_age[person]).clip(0),
        ]
        covariates = timelines.covariates[person]
        if (is_before := landmarks.offset < 0).any():
            covariates[np.ix_(is_before, self.find_time_varying_terms())] = 0
        shape = row_count, len(self.codes)
        return Inputs(
            torch.as_tensor(timelines.code[tokens], dtype=torch.int64, device=device),
            as_tensor(timelines.age[tokens], device),
            torch.as_tensor(np.searchsorted(timelines.starts, tokens, "right"), device=device),
            Pairs(row, token_index, years, (row_count, len(tokens)), device),
            Pairs(row, code, np.ones(len(row)), shape, device),
            Pairs(row[recent], code[recent], decay, shape, device),
            as_tensor(landmarks.age, device),
            as_tensor(landmarks.offset, device),
            as_tensor(timelines.is_male[person] - 0.5, device),
            as_tensor(np.log1p(np.column_stack(totals)), device),
            as_tensor(np.hstack([covariates, landmarks.measurements]), device),
        )
