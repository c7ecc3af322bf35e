"""Clustering of diseases by co-occurrence, which initializes the signatures.

This module is imported only during a fit, since scikit-learn takes a second to load.
"""

import warnings

import numpy as np
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from riskbench import Floats, Ints
from riskbench.models.aladynoulli.age_grid import AgeGrid
from riskbench.models.aladynoulli.records import RiskRecords

# Correlations from this many people are precise enough for initialization.
MAX_PEOPLE = 50_000
CHUNK_SIZE = 5_000
# Correlations beyond this many standard deviations of all of them are compressed.
COMPRESSION_SDS = 2.0


# These problems are too small to benefit from more than one thread.
@threadpool_limits.wrap(limits=1)
def cluster_residuals(
    records: RiskRecords,
    rates: Floats,
    prevalence_offset: Floats,
    bands: AgeGrid,
    cluster_count: int,
    seed: int,
) -> Ints:
    """Cluster diseases on the co-occurrence that age, follow-up and sex do not explain.

    Raw co-occurrence mostly reflects age. This runs k-means on the leading eigenvectors of the
    residuals' correlation matrix, in the first `MAX_PEOPLE` people.

    Args:
        records: The training people, in random order.
        rates: Incidence per year, of shape (sexes, bands, diseases).
        prevalence_offset: Prevalence at entry in years of incidence, of shape (bands, diseases).
        bands: The age grid.
        cluster_count: Number of clusters.
        seed: Seed of k-means.

    Returns:
        The cluster index of each disease.
    """
    disease_count = rates.shape[2]
    covariance = np.zeros((disease_count, disease_count))
    for chunk in _split_chunks(records):
        residual = _compute_residuals(chunk, rates, prevalence_offset, bands)
        covariance += residual.T @ residual
    # A few codes that are always entered together would otherwise take the leading eigenvectors.
    correlation = _to_correlation(covariance) * (1 - np.eye(disease_count))
    scores = np.arcsinh(correlation / (COMPRESSION_SDS * correlation.std() + 1e-12))
    np.fill_diagonal(scores, scores.max(1))
    eigenvalues, eigenvectors = np.linalg.eigh(scores)
    embedding = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))[:, -cluster_count:]
    embedding /= np.maximum(np.linalg.norm(embedding, axis=1, keepdims=True), 1e-12)
    with warnings.catch_warnings():
        # Fewer distinct diseases than clusters only leaves a signature empty.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return np.asarray(
            KMeans(cluster_count, n_init=10, random_state=seed).fit_predict(embedding)
        )


@threadpool_limits.wrap(limits=1)
def cluster_cooccurrence(records: RiskRecords, cluster_count: int, seed: int) -> Ints:
    """Return each disease's index from spectral clustering of raw co-occurrence (the paper's)."""
    if cluster_count == records.row_count or cluster_count == 1:
        return np.arange(records.row_count) % cluster_count
    chunks = [_build_indicators(chunk) for chunk in _split_chunks(records)]
    person_count, totals = sum(map(len, chunks)), sum(chunk.sum(0, dtype=float) for chunk in chunks)
    covariance = sum(chunk.T @ chunk for chunk in chunks) - np.outer(totals, totals) / person_count
    affinity = (1 + _to_correlation(covariance)) / 2
    clustering = SpectralClustering(cluster_count, affinity="precomputed", random_state=seed)
    return np.asarray(clustering.fit_predict(affinity))


def _compute_residuals(
    records: RiskRecords, rates: Floats, prevalence_offset: Floats, bands: AgeGrid
) -> Floats:
    """Return Peto's scores (people, diseases): (1 + diagnosed) · survival − 1, with mean 0.

    For a rare disease this is observed minus expected. Unlike an indicator, it still discriminates
    for a disease that nearly everyone gets, and it is bounded.
    """
    events = records.events.filter_entries(records.events.kind < rates.shape[2])
    person, entry_band = events.person, bands.find_band_after(records.start)
    hazard_at_entry = (prevalence_offset * rates)[records.sex, entry_band]
    expected, years = hazard_at_entry.copy(), bands.split_intervals(records.start, records.stop)
    for sex, sex_rates in enumerate(rates):
        expected[records.sex == sex] += years[records.sex == sex] @ sex_rates
    start = records.start[person]
    years = bands.split_intervals(start, np.maximum(events.age, start))
    hazard_until_event = (years * rates[records.sex[person], :, events.kind]).sum(1)
    entry_fraction = np.where(events.age > start, 1, 0.5)
    expected[person, events.kind] = (
        hazard_until_event + entry_fraction * hazard_at_entry[person, events.kind]
    )
    survival = np.exp(-expected.astype(np.float32))
    survival[person, events.kind] *= 2
    return survival - 1


def _split_chunks(records: RiskRecords) -> list[RiskRecords]:
    people = np.arange(min(len(records), MAX_PEOPLE))
    return records.split_groups(np.array_split(people, -(-len(people) // CHUNK_SIZE)))


def _build_indicators(records: RiskRecords) -> Floats:
    diagnosed = np.zeros((len(records), records.row_count), dtype=np.float32)
    diagnosed[records.events.person, records.events.kind] = 1
    return diagnosed


def _to_correlation(covariance: Floats) -> Floats:
    sd = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
    return np.asarray(np.clip(covariance / np.outer(sd, sd), -1, 1))
