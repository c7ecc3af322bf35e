"""An exportable summary of a training set, for an approximate test of overlap.

The sketch is a randomised-response bit array. A person's id, sex and recruitment age hash to an
index and a bit. The array holds that bit, at that index, with probability about 0.74 for a
training person and 0.5 for anyone else. Adding a person changes the probability of any array by
at most a factor of 2, whereas hundreds of training people together give a significant excess.
"""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import bdtrc, chndtr, stdtr

from riskbench.core.arrays import Bools, Floats, Ints
from riskbench.core.hashing import hash_to_uniform

#: The probability that an index reports the true bit of one of its training people.
TRUTH_PROBABILITY = 0.75
MIN_BITS_PER_PERSON = 8
#: The upper bound on the probability that a cohort without training people is flagged.
FALSE_ALARM_RATE = 1e-4
MIN_WINDOW_SIZE = 300
WINDOW_STRIDE_DIVISOR = 16
#: The cap on the share of people assumed to equal a training person in id, sex and age by chance.
MAX_COLLISION_RATE = 0.05
#: Shorter count sketches of small integers are too often parallel by chance.
MIN_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class Fingerprint:
    """A `digest` of the entire training set, and its sketch `bits` in base64.

    Fits of formats 1 and 2 have a count sketch instead: each person adds a hashed ±1 to one of
    `sums`, which holds about 100 people.
    """

    digest: str
    sums: list[int] | None = None
    bits: str | None = None

    @classmethod
    def from_people(cls, people: pd.DataFrame) -> Self:
        """Summarise `people`, which needs the columns `id`, `sex` and `recruitment_age`."""
        draws = np.sort(_hash_people(people))
        # The seed is not derivable from the digest. Refits to the same people repeat the noise,
        # so that it cannot be averaged away.
        random = np.random.default_rng(int(_compute_digest(draws, b"sketch noise"), 16))
        bit_count = 1 << (MIN_BITS_PER_PERSON * max(len(draws), 1) - 1).bit_length()
        index, bit = _locate_draws(draws, bit_count)
        signs = np.bincount(index, 2 * bit - 1, bit_count)
        counts = np.bincount(index, None, bit_count)
        probability = 0.5 + (TRUTH_PROBABILITY - 0.5) * signs / np.maximum(counts, 1)
        packed = np.packbits(random.random(bit_count) < probability)
        return cls(_compute_digest(draws), bits=base64.b64encode(packed.tobytes()).decode())

    def has_overlap(self, people: pd.DataFrame) -> bool:
        """Return whether `people` are the training set, or overlap it significantly."""
        people = people[["id", "sex", "recruitment_age"]].sort_values("id")
        draws = _hash_people(people)
        if _compute_digest(draws) == self.digest:
            return True
        if self.bits is None:
            return _test_count_sketch(np.array(self.sums), draws)
        # Two biobanks that both number their people from 1 share some keys by chance.
        shares = people.groupby(["sex", "recruitment_age"]).size() / len(people)
        collision_rate = min(float((shares**2).sum()), MAX_COLLISION_RATE)
        null_probability = 0.5 + (TRUTH_PROBABILITY - 0.5) * collision_rate
        return _test_agreement(self.compare_bits(draws), null_probability)

    def compare_bits(self, draws: Floats) -> Bools:
        """Return whether the sketch holds the bit of each person, given their hashes in [0, 1)."""
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.bits or ""), np.uint8))
        index, bit = _locate_draws(draws, len(bits))
        return bits[index] == bit


def compute_people_digest(people: pd.DataFrame) -> str:
    """Return the SHA-256 of everyone's id, sex and recruitment age, in any row order."""
    return _compute_digest(_hash_people(people))


def _hash_people(people: pd.DataFrame) -> Floats:
    """Hash id, sex and age together, since most biobanks number their people from 1."""
    age = (people["recruitment_age"] * 100).round().astype(int).astype(str)
    return hash_to_uniform(people["id"] + " " + people["sex"] + " " + age, 0, "fingerprint")


def _compute_digest(draws: Floats, prefix: bytes = b"") -> str:
    return hashlib.sha256(prefix + np.sort(draws).astype("<f8").tobytes()).hexdigest()


def _locate_draws(draws: Floats, size: int) -> tuple[Ints, Ints]:
    """Return each person's index in a sketch of `size` entries, and their bit."""
    return np.divmod((draws * 2 * size).astype(np.int64), 2)


def _test_agreement(agrees: Bools, null_probability: float) -> bool:
    """Run one-sided binomial tests on everyone, and on windows of consecutive ids.

    The windows find a block of training people that was appended to a much larger cohort. Half of
    `FALSE_ALARM_RATE` goes to the first test, and half to the windows by Bonferroni correction.
    """
    totals = np.append(0, np.cumsum(agrees))
    if bdtrc(totals[-1] - 1, len(agrees), null_probability) < FALSE_ALARM_RATE / 2:
        return True
    windows = list(_count_in_windows(totals))
    test_count = sum(len(counts) for _, counts in windows)
    return any(
        bdtrc(counts.max() - 1, size, null_probability) < FALSE_ALARM_RATE / 2 / test_count
        for size, counts in windows
    )


def _count_in_windows(totals: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each window size with its windows' counts, given the cumulative counts `totals`."""
    size = MIN_WINDOW_SIZE
    while (last_start := len(totals) - 1 - size) > 0:
        starts = np.append(np.arange(0, last_start, size // WINDOW_STRIDE_DIVISOR), last_start)
        yield size, totals[starts + size] - totals[starts]
        size *= 2


def _test_count_sketch(sums: Ints, draws: Floats) -> bool:
    """Return whether the count sketch of `draws` is significantly near `sums`, or parallel."""
    if not len(sums):
        return False
    index, bit = _locate_draws(draws, len(sums))
    other_sums, variance = np.bincount(index, 2 * bit - 1, len(sums)), len(draws) / len(sums)
    # The normal approximation needs many people per sum. The added term corrects for continuity.
    if variance >= 25:
        distance = np.sum((other_sums - sums) ** 2) + len(sums) / 4
        if chndtr(distance / variance, len(sums), sums @ sums / variance) < FALSE_ALARM_RATE / 2:
            return True
    scale, degrees_of_freedom = np.linalg.norm(sums) * np.linalg.norm(other_sums), len(sums) - 1
    if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM or not scale:
        return False
    cosine = sums @ other_sums / scale
    t_statistic = cosine * np.sqrt(degrees_of_freedom / max(1 - cosine**2, 1e-12))
    return bool(stdtr(degrees_of_freedom, -t_statistic) < FALSE_ALARM_RATE / 2)
