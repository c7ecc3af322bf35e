"""Association of each signature's lead variants with its individual diseases."""

import numpy as np
import pandas as pd

from riskbench.analyses.genetics import plink
from riskbench.analyses.genetics.loci import (
    GENOME_WIDE_THRESHOLD,
    LEAD_DISTANCE,
    assign_lead_variants,
)
from riskbench.analyses.genetics.results import read_results
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.analyses.names import truncate_text

LEAD_COLUMNS = ["signature", "chromosome", "position", "variant", "effect_allele"]
CASE_COUNT_COLUMNS = ("CASE_NON_A1_CT", "CASE_HET_A1_CT", "CASE_HOM_A1_CT")
CONTROL_COUNT_COLUMNS = tuple(name.replace("CASE", "CTRL") for name in CASE_COUNT_COLUMNS)
RESULT_COLUMNS = [*LEAD_COLUMNS, "disease", "n", "cases", "carriers", "beta", "se", "log10p"]


def leads_by_disease(study: GeneticStudy, leads: pd.DataFrame) -> pd.DataFrame:
    """Regress each of a signature's diseases on each of its lead variants.

    The models are logistic, adjusted for sex, PCs and `genetics.covariates`.

    Args:
        study: The genetic study.
        leads: Output of `lead_variants`, with a `signature` column.

    Returns:
        One row per lead and disease. `beta` is the log odds ratio for the lead's effect allele.
            `carriers` is the smaller of the minor-allele carrier counts in cases and in controls.
    """
    files = study.settings.require_files("genotypes")
    people, regressions, subsets = study.select_samples(files), [], {}
    keep_file = study.workspace.write_table("people.tsv", people)
    for index, file_leads in leads.groupby("file"):
        subsets[index] = plink.plan_subset_step(
            study, files[file_leads["file"].iloc[0]], keep_file, _list_positions(file_leads)
        )
    for signature, signature_leads in leads.groupby("signature", sort=False):
        traits = study.build_disease_traits(study.find_disease_cases(str(signature)), people)
        if traits.names:
            inputs = study.write_inputs(traits, people, with_age=False)
            for index, file_leads in signature_leads.groupby("file"):
                step = plink.plan_logistic_step(
                    study, subsets[index], inputs, _list_positions(file_leads)
                )
                regressions.append((file_leads, traits.names, step))
    study.workspace.run_steps([step for _, _, step in regressions])
    tables = [
        _match_lead_results(
            file_leads, read_results(path, extra=CASE_COUNT_COLUMNS + CONTROL_COUNT_COLUMNS)
        ).assign(disease=disease)
        for file_leads, diseases, step in regressions
        for key, disease in diseases.items()
        for path in [plink.find_result(study, step, key)]
    ]
    tables = [table[RESULT_COLUMNS] for table in tables if len(table)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=RESULT_COLUMNS)


def signature_only(
    leads: pd.DataFrame, by_disease: pd.DataFrame, threshold: float = GENOME_WIDE_THRESHOLD
) -> "pd.Series[bool]":
    """Flag the `leads` that reach `threshold` for no disease; NA if none was tested."""
    max_log10p = (
        by_disease.astype({"log10p": float}).groupby(LEAD_COLUMNS, observed=True)["log10p"].max()
    )
    lead_log10p = max_log10p.reindex(pd.MultiIndex.from_frame(leads[LEAD_COLUMNS])).set_axis(
        leads.index
    )
    return (lead_log10p <= -np.log10(threshold)).astype("boolean").mask(lead_log10p.isna())


def lead_cells(leads: pd.DataFrame, by_disease: pd.DataFrame) -> pd.DataFrame:
    """Return `lead, trait, log10p` for one signature's `leads`, with it and with its diseases.

    Leads and traits are in descending order of significance.
    """
    leads = leads.sort_values("log10p", ascending=False)
    labels = leads["variant"].map(truncate_text)
    labels = labels.mask(labels.duplicated(keep=False) | (labels == "."), _format_positions(leads))
    if "gene" in leads:
        labels = (labels + " " + leads["gene"].map(truncate_text)).str.strip()
    leads = leads.assign(lead=labels, trait="The signature")
    cells = (
        leads[[*LEAD_COLUMNS, "lead"]]
        .merge(by_disease, on=LEAD_COLUMNS)
        .rename(columns={"disease": "trait"})
    )
    max_log10p = cells.groupby("trait")["log10p"].transform("max")
    cells = cells.loc[max_log10p.sort_values(ascending=False, kind="stable").index]
    parts = [part[["lead", "trait", "log10p"]].astype({"log10p": float}) for part in (leads, cells)]
    return pd.concat(parts, ignore_index=True).round(2)


def assign_loci(leads: pd.DataFrame, distance: int = LEAD_DISTANCE) -> pd.DataFrame:
    """Return each lead's `locus` across signatures, and the signature it is `strongest_for`.

    A locus is named by the position of its top lead, and includes leads within `distance` bases.
    """
    top_leads = leads.iloc[assign_lead_variants(leads.reset_index(drop=True), distance).to_numpy()]
    table = pd.DataFrame(
        {"locus": _format_positions(top_leads), "strongest_for": top_leads["signature"]}
    )
    return table.set_axis(leads.index)


def overlaps(
    leads: pd.DataFrame,
    by_disease: pd.DataFrame,
    threshold: float = GENOME_WIDE_THRESHOLD,
    distance: int = LEAD_DISTANCE,
) -> pd.DataFrame:
    """Return `locus, kind, trait` for each signature or disease associated with a locus."""
    loci = leads[LEAD_COLUMNS].assign(locus=assign_loci(leads, distance)["locus"].to_numpy())
    significant = loci.merge(
        by_disease[by_disease["log10p"] > -np.log10(threshold)], on=LEAD_COLUMNS
    )
    kinds = [
        pd.DataFrame({"locus": table["locus"], "kind": kind, "trait": table[kind]})
        for kind, table in {"signature": loci, "disease": significant}.items()
    ]
    return pd.concat(kinds).drop_duplicates(ignore_index=True)


def _format_positions(leads: pd.DataFrame) -> "pd.Series[str]":
    return leads["chromosome"].astype(str) + ":" + leads["position"].astype(str)


def _list_positions(leads: pd.DataFrame) -> list[tuple[str, int]]:
    return list(zip(leads["chromosome"], leads["position"], strict=True))


def _match_lead_results(leads: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Join `results` to `leads`, reversing `beta` where the effect allele is swapped."""
    key_columns = ["chromosome", "position", "variant"]
    results = results.astype(dict.fromkeys(results.select_dtypes(exclude="number"), object))
    table = leads[[*LEAD_COLUMNS, "other_allele"]].merge(
        results, on=key_columns, suffixes=("", "_here")
    )
    lead_alleles = ["effect_allele", "other_allele"]
    result_alleles = ["effect_allele_here", "other_allele_here"]
    is_same = (table[lead_alleles].to_numpy() == table[result_alleles].to_numpy()).all(axis=1)
    is_swapped = (table[lead_alleles].to_numpy() == table[result_alleles[::-1]].to_numpy()).all(
        axis=1
    )
    carriers = [
        table[heterozygous]
        + np.where(table["frequency"] <= 0.5, table[homozygous_effect], table[homozygous_other])
        for homozygous_other, heterozygous, homozygous_effect in (
            CASE_COUNT_COLUMNS,
            CONTROL_COUNT_COLUMNS,
        )
    ]
    return table.assign(
        beta=table["beta"].where(is_same, -table["beta"]),
        cases=table[list(CASE_COUNT_COLUMNS)].sum(axis=1).astype(int),
        carriers=np.min(carriers, axis=0).astype(int),
    )[is_same | is_swapped].drop_duplicates(LEAD_COLUMNS)
