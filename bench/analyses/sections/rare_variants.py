"""Report sections on burden tests, and on the three-way check of the associated genes."""

from riskbench.analyses.errors import MissingInputError
from riskbench.analyses.genetics import figures
from riskbench.analyses.genetics.agreement import PERMUTATION_COUNT, gene_burdens, three_way
from riskbench.analyses.genetics.burden import (
    EXOME_WIDE_THRESHOLD,
    burden_tests,
    compute_study_wide_threshold,
)
from riskbench.analyses.genetics.study import GeneticStudy
from riskbench.analyses.output import AnalysisOutput, format_headers
from riskbench.analyses.sections.genetic_results import (
    COMPOSITIONAL_NOTICE,
    FEW_CARRIERS_NOTICE,
    format_p_values,
    format_threshold,
    redact_counts,
    suppress_few_carriers,
)

NO_MASKS_NOTICE = "Requires genetics.annotations, genetics.sets and genetics.masks."


def write_burden_section(study: GeneticStudy, output: AnalysisOutput) -> list[str]:
    """Run and report the burden tests; return the exome-wide significant genes."""
    if not study.settings.runs_burden_tests:
        raise MissingInputError(
            "Requires genetics.array." if study.settings.masks else NO_MASKS_NOTICE
        )
    tests = burden_tests(study)
    output.save_csv("genetics_burden", tests)
    significant = tests[tests["significant"]].sort_values("log10p", ascending=False)
    gene_count = tests["gene"].nunique()
    study_wide_threshold = compute_study_wide_threshold(gene_count, len(study.signature_indices))
    output.add_finding(
        f"Genes at {format_threshold(EXOME_WIDE_THRESHOLD)} in REGENIE's burden tests of any "
        f"signature: {significant['gene'].nunique()} of {gene_count:,}. Also at the study-wide "
        f"{format_threshold(study_wide_threshold)}, corrected for all genes and signatures: "
        f"{significant[significant['jointly']]['gene'].nunique()}."
    )
    if significant["gene"].duplicated().any():
        output.page.add_paragraph(COMPOSITIONAL_NOTICE)
    columns = ["signature", "gene", "mask", "bin", "n", "beta", "se", "log10p", "masks", "jointly"]
    if (tests["domain"] != "").any():
        columns.insert(columns.index("mask"), "domain")
    if len(disclosable := suppress_few_carriers(significant, output)):
        table = redact_counts(disclosable[columns], output)
        display_table = table.drop(columns=["n", "log10p", "note"]).assign(
            P=format_p_values(table["log10p"])
        )
        caption = (
            "The most significant mask and frequency bin of each gene and signature, and the "
            "number of significant masks."
        )
        output.page.add_table("burden", table, caption, display_table=format_headers(display_table))
        cells = suppress_few_carriers(disclosable[["gene"]].drop_duplicates().merge(tests), output)
        output.add_figure(
            "burden_by_signature",
            figures.burden_figure,
            cells[["gene", "signature", "log10p", "significant"]]
            .astype({"log10p": float})
            .round(2),
            "Burden tests",
            f"Stars mark {format_threshold(EXOME_WIDE_THRESHOLD)}. "
            "Grey cells are suppressed because they have few carriers.",
        )
    if len(disclosable) < len(significant):
        output.page.add_note(FEW_CARRIERS_NOTICE)
    return list(significant["gene"])


def write_three_way_section(
    study: GeneticStudy, burden_genes: list[str], output: AnalysisOutput
) -> None:
    """Report the three-way check of `burden_genes` and `genetics.check_genes`.

    Gene-disease correlations are not exported, since they would disclose counts of affected
    carriers.
    """
    if not study.settings.masks:
        raise MissingInputError(NO_MASKS_NOTICE)
    if not (genes := list(dict.fromkeys([*map(str, study.settings.check_genes), *burden_genes]))):
        raise MissingInputError(
            "Requires a gene from the burden tests, or from genetics.check_genes."
        )
    pairs, by_disease = three_way(study, gene_burdens(study, genes))
    output.save_csv("genetics_three_way", pairs)
    output.save_csv("genetics_genes_by_disease", by_disease)
    output.page.add_paragraph(
        "Each gene's rare-variant burden is correlated with case status for each disease, and "
        "these correlations are correlated with each signature's ψ. P is from "
        f"{PERMUTATION_COUNT:,} permutations of burden across people. Genes selected by the "
        "burden tests were identified from the same diagnoses, so their concordance is not an "
        "independent replication."
    )
    is_small = output.disclosure.is_small(pairs["carriers"])
    table = redact_counts(pairs[~is_small].round({"r": 2}), output, "carriers")
    if table["r"].notna().any():
        caption = "Correlation across diseases."
        output.add_figure("three_way", figures.three_way_figure, table, "Three-way check", caption)
        top_pairs = (
            table.dropna(subset="r").sort_values("r", ascending=False).drop_duplicates("gene")
        )
        display_table = top_pairs[["gene", "signature"]].assign(
            r=top_pairs["r"].map("{:z.2f}".format),
            P=top_pairs["p"].map("{:.2g}".format),
            carriers=top_pairs["carriers"].map(output.disclosure.format_rounded_count),
        )
        caption = (
            "The most concordant signature for each gene. P is not corrected for this selection."
        )
        output.page.add_table(
            "three_way_best", top_pairs, caption, display_table=format_headers(display_table)
        )
    if is_small.any():
        output.page.add_note(FEW_CARRIERS_NOTICE)
    if len(untested_genes := pairs["gene"][pairs["r"].isna()].unique()):
        output.page.add_note(
            f"No carriers, or too few diseases with enough cases: {', '.join(untested_genes)}."
        )
