"""The division of the training people into shards, with one held out for early stopping."""

from dataclasses import replace

import numpy as np

from riskbench import Cohort, UserError, assign_inner_folds, hash_to_uniform
from riskbench.models.transformer.batches import Shard, compute_landmark_ranges
from riskbench.models.transformer.inputs import TOKENS_PER_PERSON, InputEncoder

#: One of this many inner folds is held out, or a smaller fraction if that would exceed a shard.
MIN_FOLD_COUNT = 10
MAX_SHARD_SIZE = 16_384
MIN_BATCH_SIZE, MAX_BATCH_SIZE, BATCHES_PER_EPOCH = 128, 1024, 32
LANDMARKS_PER_PERSON = 4


def prepare_people(train: Cohort, seed: int) -> Cohort:
    """Return the people who inform the fit, in an order that depends only on id and `seed`.

    Their weights are scaled to sum to Kish's effective sample size.

    Raises:
        UserError: If nobody has both a positive weight and follow-up from a landmark.
    """
    first, stop = compute_landmark_ranges(train)
    is_informative = (train.weights > 0) & (first < stop)
    if not is_informative.any():
        raise UserError(
            f"None of the {len(train):,} training people has follow-up and a positive weight."
        )
    order = np.argsort(hash_to_uniform(train.people["id"], seed, "transformer"))
    train = train.take(order[is_informative[order]])
    weights = train.weights / train.weights.mean()
    return replace(train, weights=weights / np.mean(weights**2))


def split_shards(
    train: Cohort, encoder: InputEncoder, seed: int
) -> tuple[list[Shard], list[Shard]]:
    """Return the shards to train on, and those that are held out for early stopping."""
    size = len(train) + len(train.diagnoses) / TOKENS_PER_PERSON
    shard_count = int(size // MAX_SHARD_SIZE) + 1
    fold_count = max(MIN_FOLD_COUNT, shard_count)
    is_held_out = assign_inner_folds(train, fold_count, seed, "early stopping") == 0
    batch_size = min(max(len(train) // BATCHES_PER_EPOCH, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
    training, validation = (
        [
            Shard(train.take(part), encoder, batch_size)
            for part in np.array_split(rows, len(rows) * shard_count // len(train) + 1)
            if len(part)
        ]
        for rows in (np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out))
    )
    return training, validation


def choose_stride(train: Cohort) -> int:
    """Return the years between an epoch's landmarks, for about `LANDMARKS_PER_PERSON` each."""
    first, stop = compute_landmark_ranges(train)
    return max(round(float(np.mean(stop - first)) / LANDMARKS_PER_PERSON), 1)
