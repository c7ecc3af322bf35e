"""Summaries of one trait's GWAS results: genomic inflation, lead variants and plot points."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, chdtri

from riskbench.analyses.genetics.results import convert_log10p_to_z

GENOME_WIDE_THRESHOLD = 5e-8
LEAD_DISTANCE = 500_000
# Manhattan plots keep one variant per cell of a grid that is finer than the markers.
GRID_COLUMNS, GRID_ROWS_PER_DECADE = 700, 16
MAX_QQ_POINTS = 300


def inflation(results: pd.DataFrame) -> float:
    """Return the genomic inflation factor λ: the median χ² of `results` over its null median."""
    if results.empty:
        return np.nan
    return float(
        convert_log10p_to_z(np.asarray(np.median(results["log10p"].to_numpy()))) ** 2
        / chdtri(1, 0.5)
    )


def lead_variants(
    results: pd.DataFrame, threshold: float = GENOME_WIDE_THRESHOLD, distance: int = LEAD_DISTANCE
) -> pd.DataFrame:
    """Select lead variants by greedy distance-based clumping.

    Variants with P below `threshold` are taken in order of significance. Each becomes a lead if it
    is more than `distance` bases from every earlier lead.
    """
    significant = results[results["log10p"] > -np.log10(threshold)].reset_index(drop=True)
    leads = significant[assign_lead_variants(significant, distance) == significant.index]
    text_dtypes = dict.fromkeys(leads.select_dtypes(exclude="number"), object)
    return leads.sort_values(["chromosome", "position"], ignore_index=True).astype(text_dtypes)


def assign_lead_variants(variants: pd.DataFrame, distance: int) -> "pd.Series[int]":
    """Return for each of `variants` the index label of its lead, within `distance` bases."""
    leads = pd.Series(-1, variants.index)
    for _, chromosome_variants in variants.groupby("chromosome", observed=True):
        chromosome_variants = chromosome_variants.sort_values("position", kind="stable")
        position = chromosome_variants["position"].to_numpy(np.int64)
        lead = np.full(len(chromosome_variants), -1)
        for row in np.argsort(-chromosome_variants["log10p"].to_numpy(), kind="stable"):
            if lead[row] < 0:
                window = position[row] - distance, position[row] + distance + 1
                neighbours = lead[slice(*np.searchsorted(position, window))]
                neighbours[neighbours < 0] = row
        leads[chromosome_variants.index] = chromosome_variants.index[lead]
    return leads


def manhattan_points(results: pd.DataFrame) -> pd.DataFrame:
    """Thin `results` to the `chromosome, megabase, log10p` points visible in a Manhattan plot."""
    points = results[["chromosome", "position", "log10p"]]
    spans = points.groupby("chromosome", observed=True)["position"].agg(["min", "max"])
    width = int((spans["max"] - spans["min"]).to_numpy(np.int64).sum()) // GRID_COLUMNS + 1
    log10p = points["log10p"].to_numpy()
    cell = points["chromosome"].cat.codes.to_numpy(np.int64) << 48
    cell |= (points["position"].to_numpy(np.int64) // width) << 16
    cell |= np.minimum(log10p * GRID_ROWS_PER_DECADE, 0xFFFF).astype(np.int64)
    thinned = points[~pd.Index(cell).duplicated()].sort_values(["chromosome", "position"])
    return as_points(thinned)


def as_points(variants: pd.DataFrame) -> pd.DataFrame:
    """Convert `variants` to rounded `chromosome, megabase, log10p` plot points."""
    return pd.DataFrame(
        {
            "chromosome": variants["chromosome"].to_numpy(object),
            "megabase": (variants["position"].to_numpy(float) / 1e6).round(4),
            "log10p": variants["log10p"].to_numpy(float).round(2),
        }
    )


def qq_points(results: pd.DataFrame) -> pd.DataFrame:
    """Return `expected` and `observed` −log10 P of `results` at geometrically spaced ranks.

    `lower` and `upper` are the pointwise 95% band for independent null tests, and `inflation` is λ.
    """
    observed, variant_count = np.sort(results["log10p"].to_numpy())[::-1], len(results)
    ranks = np.unique(np.geomspace(1, max(variant_count, 1), MAX_QQ_POINTS).round().astype(int))[
        :variant_count
    ]
    return pd.DataFrame(
        {
            "expected": -np.log10(ranks / (variant_count + 1)),
            "observed": observed[ranks - 1],
            "lower": -np.log10(betaincinv(ranks, variant_count + 1 - ranks, 0.975)),
            "upper": -np.log10(betaincinv(ranks, variant_count + 1 - ranks, 0.025)),
            "inflation": inflation(results),
        }
    )
