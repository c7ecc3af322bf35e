"""Groups of people whom no split may separate: duplicated records and relatives."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from riskbench.core.arrays import Floats, Ints
from riskbench.core.hashing import hash_to_uniform
from riskbench.data.cohort import Cohort
from riskbench.data.duplicates import find_duplicates

FAMILY_COLUMN = "family_id"
#: Codes for "no known family", unless at most `MAX_PLACEHOLDER_FAMILY_SIZE` people share one.
FAMILY_PLACEHOLDERS = ("0", "-1", "-9", "none", "unknown")
MAX_PLACEHOLDER_FAMILY_SIZE = 20


def find_families(cohort: Cohort) -> Ints:
    """Return a label per person from the column `family_id`, and -1 where it is missing."""
    if FAMILY_COLUMN not in cohort.people:
        return np.full(len(cohort), -1)
    labels = cohort.get_labels(FAMILY_COLUMN, FAMILY_COLUMN)
    codes, names = pd.factorize(labels)
    sizes = np.bincount(codes[codes >= 0], minlength=len(names))
    is_placeholder = np.isin([name.lower() for name in names], FAMILY_PLACEHOLDERS)
    missing_codes = np.flatnonzero(is_placeholder & (sizes > MAX_PLACEHOLDER_FAMILY_SIZE))
    return np.where(np.isin(codes, missing_codes), -1, codes)


def find_groups(cohort: Cohort, column: str | None = None) -> Ints:
    """Return a non-negative group label per person.

    People are linked by a duplicated record, by `family_id`, or by a value of `column`. The groups
    are the connected components, so a person with no link is a group of one.
    """
    labelings = [find_duplicates(cohort), find_families(cohort)]
    if column is not None:
        labelings.append(pd.factorize(cohort.get_labels(column, "split.group"))[0])
    # A bipartite graph: one node per person, then a block of nodes for each labeling.
    labels, person_count = np.array(labelings), len(cohort)
    block, person = np.nonzero(labels >= 0)
    if not len(person):
        return np.arange(person_count)
    edges = person, (block + 1) * person_count + labels[block, person]
    node_count = (len(labelings) + 1) * person_count
    graph = coo_array((np.ones(len(person)), edges), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1][:person_count].astype(np.int64)


def broadcast_within_groups(values: Floats, groups: Ints, ids: "pd.Series[str]") -> Floats:
    """Return `values`, with each person's replaced by that of the first id in their group."""
    rows = np.flatnonzero(pd.Series(groups).duplicated(keep=False))
    rows = rows[np.argsort(ids.to_numpy(object)[rows])]
    shared = values.copy()
    shared[rows] = pd.Series(values[rows]).groupby(groups[rows]).transform("first")
    return shared


def assign_inner_folds(train: Cohort, fold_count: int, seed: int, purpose: str) -> Ints:
    """Assign training people to folds, for cross-validation inside a model.

    Duplicated records, relatives and members of a `split.group` share a fold.

    Args:
        train: The training cohort. Its row order has no effect.
        fold_count: The number of folds.
        seed: The random seed, usually `Context.seed`.
        purpose: Any name for this use. Folds are independent between purposes and seeds.

    Returns:
        Each person's fold, from 0 to `fold_count` - 1, shape (person_count,).
    """
    ids = train.people["id"]
    groups = find_groups(train) if train.groups is None else train.groups
    positions = broadcast_within_groups(hash_to_uniform(ids, seed, purpose), groups, ids)
    return (positions * fold_count).astype(np.int64)
