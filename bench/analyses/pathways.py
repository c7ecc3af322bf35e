"""Pathways to an event: clusters of the deviation of θ from the reference before onset."""

from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import binom
from sklearn.metrics import pairwise_distances_argmin

from riskbench.analyses.choices import Cases
from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.loadings import Loadings
from riskbench.analyses.names import Names, get_disease_names
from riskbench.analyses.profiles import ClusterProfiles, compute_composition
from riskbench.analyses.statistics import adjust_bonferroni, build_long_table, fit_k_means
from riskbench.core.arrays import TIME_TOLERANCE, Floats, Ints
from riskbench.data.cohort import Cohort

LOOKBACK_YEARS, YEARS_PER_INTERVAL = 10, 2
ALL_CASES_LABEL, CONTROLS_LABEL = "All cases", "Matched people"
MAX_MATCHING_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Pathways:
    """Pathways, lettered from A by descending size in the cohort that defined `centroids`.

    Attributes:
        members: Columns `id, pathway`.
        deviations: Columns `pathway, signature, years_before, deviation, n`: mean θ minus the
            reference.
        prior_diseases: Columns `pathway, code, disease, n, events, share, p_adjusted`: the
            prevalence of each disease before the event. Two further rows per disease cover all
            cases and their event-free controls, matched on sex and age. The pathways are derived
            from diagnoses, so only these two are compared: by a one-sided exact McNemar test,
            Bonferroni-adjusted over diseases.
        profiles: Profiles of θ over the ten years, and of the diagnoses before the event.
        centroids: Shape (pathway_count, feature_count).
    """

    members: pd.DataFrame
    deviations: pd.DataFrame
    prior_diseases: pd.DataFrame
    profiles: ClusterProfiles
    centroids: Floats


def pathways(
    cases: Cases,
    cohort: Cohort,
    loadings: Loadings,
    names: Names,
    count: int = 4,
    seed: int = 0,
    centroids: Floats | None = None,
    *,
    by_kind: bool = False,
) -> Pathways:
    """Cluster incident `cases` on five two-year means of θ minus the reference, per signature.

    Args:
        cases: Cases of the event.
        cohort: The cohort of `cases`.
        loadings: Loadings with θ retained for `cases`.
        names: Signature names.
        count: Number of k-means clusters.
        seed: Seed of k-means and of control sampling.
        centroids: If given, each case is assigned to the nearest instead of running k-means.
        by_kind: Use the composition of θ minus that of the reference.

    Raises:
        MissingInputError: Too few incident cases have ten preceding years in the fitted age range.
    """
    rows, ages = cases.select_with_lookback(LOOKBACK_YEARS, loadings.ages)
    description = (
        f"incident cases of {cases.name} whose {LOOKBACK_YEARS} years before onset are "
        "within the fitted age range"
    )
    if not len(rows):
        raise MissingInputError(f"There are no {description}.")
    years_before = np.arange(LOOKBACK_YEARS, 0, -1) - 0.5
    evaluation_ages = ages[:, None] - years_before
    theta = loadings.interpolate_theta(rows, evaluation_ages)
    reference = loadings.interpolate_reference(evaluation_ages)
    interval_deviations = _average_intervals(theta - reference)
    features = (
        _average_intervals(compute_composition(theta) - compute_composition(reference))
        if by_kind
        else interval_deviations
    )
    features = features.reshape(len(rows), -1)
    if centroids is None:
        pathway, centroids = fit_k_means(features, count, seed, description)
    else:
        pathway = pairwise_distances_argmin(features, centroids)

    nonempty_pathways, sizes = np.unique(pathway, return_counts=True)
    letters = np.array(list(ascii_uppercase))
    deviations = build_long_table(
        {
            "pathway": letters[nonempty_pathways],
            "signature": names.signatures,
            "years_before": years_before.reshape(-1, YEARS_PER_INTERVAL).mean(1),
        },
        deviation=np.stack(
            [
                interval_deviations[pathway == index].mean(0, dtype=float)
                for index in nonempty_pathways
            ]
        ),
        n=sizes.repeat(interval_deviations[0].size),
    )
    ids = cohort.people["id"].to_numpy()[rows]
    prior_diagnoses = _build_prior_diagnosis_matrix(cohort, rows, ages)
    return Pathways(
        members=pd.DataFrame({"id": ids, "pathway": letters[pathway]}),
        deviations=deviations,
        prior_diseases=_tabulate_prior_diseases(
            cases, cohort, rows, ages, prior_diagnoses, letters[pathway], seed
        ),
        profiles=ClusterProfiles.from_theta(
            theta.mean(1, dtype=float),
            prior_diagnoses.sum(1),
            pd.Categorical(letters[pathway]),
            names,
        ),
        centroids=centroids,
    )


def _average_intervals(yearly: Floats) -> Floats:
    """Average (person, year, signature) values into shape (person, signature, interval)."""
    return (
        yearly.reshape(len(yearly), -1, YEARS_PER_INTERVAL, yearly.shape[2]).mean(2).swapaxes(1, 2)
    )


def _tabulate_prior_diseases(
    cases: Cases,
    cohort: Cohort,
    rows: Ints,
    ages: Floats,
    prior_diagnoses: "csr_array[np.int64]",
    pathway: NDArray[np.str_],
    seed: int,
) -> pd.DataFrame:
    control_rows = _sample_matched_controls(cases, cohort, rows, ages, seed)
    is_matched = control_rows >= 0
    control_diagnoses = _build_prior_diagnosis_matrix(
        cohort, control_rows[is_matched], ages[is_matched]
    )
    concordant: Ints = prior_diagnoses[is_matched].multiply(control_diagnoses).sum(0)
    case_only = prior_diagnoses[is_matched].sum(0) - concordant
    control_only = control_diagnoses.sum(0) - concordant
    discordant = case_only + control_only
    p = np.where(discordant > 0, binom.sf(case_only - 1, discordant, 0.5), np.nan)

    groups = {str(label): prior_diagnoses[pathway == label] for label in np.unique(pathway)}
    groups |= {ALL_CASES_LABEL: prior_diagnoses, CONTROLS_LABEL: control_diagnoses}
    codes = cohort.diagnoses.names
    table = build_long_table(
        {"pathway": list(groups), "code": codes},
        n=np.repeat([matrix.shape[0] for matrix in groups.values()], len(codes)),
        events=np.stack([matrix.sum(0) for matrix in groups.values()]),
    )
    table["share"] = table["events"] / table["n"]
    table.loc[table["pathway"] == ALL_CASES_LABEL, "p_adjusted"] = adjust_bonferroni(p)
    table = table[~table["code"].isin(cases.codes)].reset_index(drop=True)
    return Names((), get_disease_names(codes, cohort)).add_disease_column(table)


def _sample_matched_controls(
    cases: Cases, cohort: Cohort, rows: Ints, ages: Floats, seed: int
) -> Ints:
    """Return for each case the row of a same-sex control at risk at its onset age, or -1."""
    at_risk_until = cohort.column("end_age").copy()
    at_risk_until[cases.rows] = cases.ages - 2 * TIME_TOLERANCE
    start, rng = cohort.start_ages, np.random.default_rng(seed)
    control_rows = np.full(len(rows), -1)
    for _ in range(MAX_MATCHING_DRAWS):
        unmatched = np.flatnonzero(control_rows < 0)
        candidates, age = rng.integers(len(cohort), size=len(unmatched)), ages[unmatched]
        is_eligible = (start[candidates] < age) & (age <= at_risk_until[candidates])
        is_eligible &= cohort.is_male[candidates] == cohort.is_male[rows[unmatched]]
        control_rows[unmatched[is_eligible]] = candidates[is_eligible]
    return control_rows


def _build_prior_diagnosis_matrix(
    cohort: Cohort, rows: Ints, ages: Floats
) -> "csr_array[np.int64]":
    """Return a row-by-code indicator of diagnosis before `ages`. `rows` may repeat."""
    events = cohort.diagnoses
    shape = len(cohort), len(events.names)
    # Store 1-based event indices, since a sparse matrix may drop a zero.
    entries = csr_array((np.arange(1, len(events) + 1), (events.person, events.kind)), shape)[rows]
    limits = ages.repeat(np.diff(entries.indptr)) - TIME_TOLERANCE
    entries.data = (events.age[entries.data - 1] < limits).astype(np.int64)
    return entries
