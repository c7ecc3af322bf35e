"""Report sections on each signature's GWAS, and on its lead variants in individual diseases."""

from functools import partial

import pandas as pd

from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.genetics import figures
from riskbench.analyses.genetics.association import gwas
from riskbench.analyses.genetics.by_disease import (
    LEAD_COLUMNS,
    assign_loci,
    lead_cells,
    leads_by_disease,
    overlaps,
    signature_only,
)
from riskbench.analyses.genetics.genes import nearest_genes, read_genes
from riskbench.analyses.genetics.loci import (
    as_points,
    inflation,
    lead_variants,
    manhattan_points,
    qq_points,
)
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.analyses.genetics.traits import list_pc_columns
from riskbench.analyses.output import AnalysisOutput, format_headers
from riskbench.analyses.parameters import list_polygenic_scores
from riskbench.analyses.sections.genetic_results import (
    COMPOSITIONAL_NOTICE,
    FEW_CARRIERS_NOTICE,
    format_p_values,
    format_threshold,
    redact_counts,
    suppress_few_carriers,
)

VARIANT_COLUMNS = ["signature", "variant", "chromosome", "position"]
MAX_UNFOLDED_ROWS = 25


def write_gwas_section(study: GeneticStudy, output: AnalysisOutput) -> pd.DataFrame:
    """Run and report the GWAS of each signature; return the lead variants of all signatures."""
    settings = study.settings
    if not settings.genotypes:
        raise MissingInputError("Requires genetics.genotypes.")
    genes = None if settings.genes is None else read_genes(settings.genes)
    output.page.add_paragraph(_describe_design(study, output))
    rows, trait_leads, qq_tables, manhattan_tables = [], [], [], {}
    for name, results in gwas(study):
        leads = lead_variants(results, settings.threshold, settings.lead_distance)
        leads = leads if genes is None else nearest_genes(leads, genes)
        trait_leads.append(leads.assign(signature=name))
        rows.append((name, len(results), inflation(results), len(leads)))
        if len(results := suppress_few_carriers(results, output)):
            qq_tables.append(qq_points(results).assign(trait=name))
            manhattan_tables[name] = _append_lead_labels(
                manhattan_points(results), suppress_few_carriers(leads, output)
            )
        del results  # keep only one trait's results in memory
    leads = pd.concat(
        [table for table in trait_leads if len(table)] or trait_leads[:1], ignore_index=True
    )
    leads = leads[[*LEAD_COLUMNS, *leads.columns.drop(LEAD_COLUMNS)]].join(
        assign_loci(leads, settings.lead_distance)
    )
    output.save_csv("genetics_lead_variants", leads.drop(columns="file"))

    summary = pd.DataFrame(rows, columns=["signature", "variants", "inflation", "loci"])
    output.add_finding(
        f"Signatures with a variant at {format_threshold(settings.threshold)}: "
        f"{(summary['loci'] > 0).sum()} of {len(summary)}. Lead variants: {len(leads)}. "
        f"Distinct loci: {leads['locus'].nunique()}."
    )
    if leads["locus"].duplicated().any():
        output.page.add_paragraph(COMPOSITIONAL_NOTICE)
    caption = "Number of variants tested, genomic inflation factor λ, and number of loci."
    output.page.add_table("gwas", summary.round(3), caption, display_table=format_headers(summary))
    if qq_tables:
        caption = (
            "The band is the pointwise 95% interval for independent tests under the null "
            "hypothesis."
        )
        output.add_figure(
            "gwas_qq", figures.qq_figure, pd.concat(qq_tables).round(3), "QQ plots", caption
        )
    for name, points in manhattan_tables.items():
        secondary_count = ((leads["signature"] == name) & (leads["strongest_for"] != name)).sum()
        output.add_figure(
            f"manhattan_{name}",
            partial(figures.manhattan_figure, threshold=settings.threshold),
            points,
            f"GWAS of {name}",
            "Diamonds are lead variants. Overlapping points are thinned."
            + f" Loci more significant for another signature: {secondary_count}."
            * bool(secondary_count),
        )
    _write_lead_table(leads, settings.lead_distance, output)
    return leads


def write_by_disease_section(
    study: GeneticStudy, leads: pd.DataFrame, output: AnalysisOutput
) -> None:
    """Report the association of `leads` with each disease of their signatures."""
    if leads.empty:
        raise MissingInputError("Requires a lead variant from the GWAS.")
    settings, tests = study.settings, leads_by_disease(study, leads)
    flags = signature_only(leads, tests, settings.threshold)
    exclusive_leads = leads[flags.fillna(False)]
    output.save_csv("genetics_leads_by_disease", tests)
    output.save_csv("genetics_signature_only", leads[LEAD_COLUMNS].assign(signature_only=flags))
    output.page.add_paragraph(
        "Logistic regression of each of a signature's diseases on its lead variants, with sex "
        f"and PCs. A disease needs at least {settings.min_cases} each of cases and controls."
    )
    output.add_finding(
        f"Lead variants that reach {format_threshold(settings.threshold)} for a signature but for "
        f"none of its diseases (signature-only): {len(exclusive_leads)} of the "
        f"{flags.count()} tested."
    )
    if secondary_count := (exclusive_leads["strongest_for"] != exclusive_leads["signature"]).sum():
        output.page.add_paragraph(
            f"Of these, at a locus more significant for another signature: {secondary_count}."
        )
    if len(exclusive_leads := suppress_few_carriers(exclusive_leads, output)):
        table = exclusive_leads.filter([*VARIANT_COLUMNS, "gene", "strongest_for"])
        caption = "Loci associated with a signature but with none of its diseases."
        folded = len(table) > MAX_UNFOLDED_ROWS
        output.page.add_table(
            "signature_only", table, caption, display_table=format_headers(table), collapsed=folded
        )

    leads = suppress_few_carriers(leads, output).sort_values("log10p", ascending=False)
    is_suppressed = output.disclosure.is_small(tests["cases"]) | output.disclosure.is_small(
        tests["carriers"]
    )
    disclosable = tests.assign(log10p=tests["log10p"].mask(is_suppressed))
    tested = leads[leads["signature"].isin(tests["signature"])]
    for signature, signature_leads in tested.groupby("signature", sort=False):
        output.add_figure(
            f"leads_by_disease_{signature!s}",
            partial(figures.lead_figure, threshold=settings.threshold),
            lead_cells(signature_leads, disclosable),
            f"Lead variants of {signature!s}",
            f"Stars mark {format_threshold(settings.threshold)}. Grey cells are suppressed for "
            "few carriers, or have no estimate. The table includes any variants and diseases "
            "that do not fit in the figure.",
        )
    if len(leads):
        output.add_figure(
            "upset",
            figures.upset_figure,
            overlaps(leads, tests, settings.threshold, settings.lead_distance),
            "Shared loci",
            "Each column counts the loci associated with exactly the marked signatures (blue) "
            "and diseases (orange). A disease is tested only at the lead variants of its "
            "assigned signature. The most frequent combinations are shown.",
        )


def _describe_design(study: GeneticStudy, output: AnalysisOutput) -> str:
    settings = study.settings
    sample_size = len(study.select_samples(settings.require_files("genotypes")))
    study.notify(f"GWAS of {sample_size:,} of the {len(study.cohort):,} people.")
    pc_count = len(list_pc_columns(study.cohort))
    sentences = [
        f"{settings.get_program(settings.engine).name} tests each signature's AEX, the area under "
        f"θ over age{', rank-normalised' * settings.rank_normalise}, against variants with "
        f"MAF ≥ {settings.min_maf:g} and, if imputed, INFO ≥ {settings.min_info:g}.",
        "People with genotypes and covariates: "
        f"{output.disclosure.format_exact_count(sample_size)}, of "
        f"{output.disclosure.format_exact_count(len(study.cohort))}.",
        f"Covariates: {', '.join(['sex', 'recruitment age', *settings.covariates])} and "
        + (
            f"{pc_count} PCs."
            if pc_count
            else "no PCs, so population stratification may confound all results."
        ),
        "The fit used PRS, so the results are partly circular."
        if list_polygenic_scores(study.signatures)
        else "The fit used no PRS.",
    ]
    return " ".join(sentences)


def _append_lead_labels(points: pd.DataFrame, leads: pd.DataFrame) -> pd.DataFrame:
    """Append `leads` to `points`, labelled by nearest gene or else by variant id."""
    if leads.empty:
        return points
    names = leads["gene"] if "gene" in leads else leads["variant"]
    labels = names.mask(names == "", leads["variant"]).to_numpy()
    return pd.concat([points, as_points(leads).assign(label=labels)], ignore_index=True)


def _write_lead_table(leads: pd.DataFrame, distance: int, output: AnalysisOutput) -> None:
    if len(disclosable := suppress_few_carriers(leads, output).drop(columns="file")):
        frequency = output.disclosure.round_significant(disclosable["frequency"], 2).round(7)
        table = redact_counts(disclosable.assign(frequency=frequency), output)
        display_table = table.filter(
            [*VARIANT_COLUMNS, "gene", "effect_allele", "frequency", "beta", "se"]
        )
        output.page.add_table(
            "lead_variants",
            table,
            f"Lead variants, more than {distance / 1000:g} kb apart.",
            display_table=format_headers(
                display_table.assign(
                    P=format_p_values(table["log10p"]), strongest_for=table["strongest_for"]
                )
            ),
            collapsed=len(table) > MAX_UNFOLDED_ROWS,
        )
    if len(disclosable) < len(leads):
        output.page.add_note(FEW_CARRIERS_NOTICE)
