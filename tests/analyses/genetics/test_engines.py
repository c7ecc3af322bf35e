"""Each genetic step with real PLINK 2 and LDSC, and a mock of REGENIE."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import chi2, kstest, norm

from riskbench.analyses.genetics import (
    EngineMissing,
    Genetics,
    burden_tests,
    gene_burdens,
    gwas,
    heritability,
    inflation,
    lead_variants,
    leads_by_disease,
    three_way,
)
from riskbench.analyses.genetics.results import convert_log10p_to_z
from riskbench.analyses.genetics.traits import list_pc_columns
from riskbench.cohorts.tables import from_tables
from riskbench.core.errors import UserError
from tests.analyses.genetics.simulator import (
    CARRIER_FRACTIONS,
    CODES,
    build_study,
    build_true_signatures,
    estimate_aex,
    get_rare_variant_settings,
    simulate_biobank,
    write_bed,
)

HEART_SIGNATURE = "heart_1 / heart_2"


def build_heart_study(cohort, directory, /, genotypes, **settings):
    return build_study(cohort, directory, genotypes=genotypes, signatures=["heart_1"], **settings)


def run_gwas(study):
    ((_, results),) = gwas(study)
    return results


def find_leads(study):
    return lead_variants(run_gwas(study)).assign(signature=HEART_SIGNATURE)


def is_genotyped(bank, files):
    return bank.people["id"].isin((files / "array.fam").read_text().split()).to_numpy()


def test_regressions_match_people_by_id(plink2, bank, files, tmp_path):
    """Covers shuffled genotypes, missing PCs, exclusions and a female-only disease."""
    people = bank.people.assign(pc_2=bank.people["pc_2"].mask(bank.people.index % 40 == 0))
    men = people["id"][people["sex"] == "male"]
    diagnoses = bank.diagnoses.query("code != 'heart_2' or id not in @men")
    cohort = from_tables(people, diagnoses)
    (relatives := tmp_path / "relatives.txt").write_text("\n".join(people["id"][-300:]))
    study = build_heart_study(
        cohort, tmp_path, files / "array", rank_normalise=False, exclude=relatives
    )
    results, row = run_gwas(study), int(bank.planted["heart"][2:]) - 1
    table = people.assign(dose=bank.calls[row], male=1.0 * people["id"].isin(men), one=1)
    table = (
        table.assign(aex=estimate_aex(cohort)[:, 0])[is_genotyped(bank, files)].dropna().loc[:3699]
    )
    terms = ["dose", "one", "pc_1", "pc_2"]
    linear = sm.OLS(table["aex"], table[[*terms, "male", "recruitment_age"]]).fit()
    expected = [len(table), linear.params["dose"], -np.log10(linear.pvalues["dose"])]
    assert results.loc[row, ["n", "beta", "log10p"]].tolist() == pytest.approx(expected, rel=1e-4)

    leads = find_leads(study)
    disease_tests = leads_by_disease(study, leads).set_index("disease")
    assert sorted(disease_tests.index) == list(CODES[:8])
    for code, sample, sex in [
        ("heart_1", table, ["male"]),
        ("heart_2", table.query("male == 0"), []),
    ]:
        case = sample["id"].isin(diagnoses["id"][diagnoses["code"] == code])
        fitted = sm.Logit(case, sample[terms + sex]).fit(disp=False)
        minor = sample["dose"] > 0 if sample["dose"].mean() < 1 else sample["dose"] < 2
        expected = [len(sample), case.sum(), (minor & case).sum(), fitted.params["dose"]]
        columns = ["n", "cases", "carriers", "beta"]
        assert disease_tests.loc[code, columns].tolist() == pytest.approx(expected, rel=1e-3)
    swapped = leads.assign(effect_allele="G", other_allele="A")
    assert leads_by_disease(study, swapped)["beta"].tolist() == (-disease_tests["beta"]).tolist()


def test_null_simulation_has_no_associations(plink2, tmp_path):
    null = simulate_biobank(3000, 6000, seed=1, effects=(0, 0, 0), rare_effect=0)
    study = build_study(
        null.build_cohort(), tmp_path, genotypes=null.write_files(tmp_path) / "array"
    )
    for _, results in gwas(study):
        assert len(results) == 6000
        assert lead_variants(results).empty
        assert inflation(results) == pytest.approx(1, abs=0.15)
    rng = np.random.default_rng(0)
    burdens = pd.DataFrame(1.0 * (rng.random((3000, 20)) < 0.02))
    assert (
        kstest(three_way(study, burdens)[0].groupby("gene")["p"].first(), "uniform").pvalue > 0.01
    )


@pytest.mark.parametrize("form", ["pgen", "pgen without FID", "bgen", "one file a chromosome"])
def test_results_are_independent_of_genotype_format(plink2, bank, cohort, files, tmp_path, form):
    def convert_genotypes(name, *arguments):
        command = [plink2, "--bfile", files / "array", *arguments, "--out", tmp_path / name]
        subprocess.run([*command, "--threads", "1"], check=True, capture_output=True)

    chromosome_filter, settings = ["--chr", "6,10"], {}
    convert_genotypes("plain", *chromosome_filter, "--make-bed")
    if form == "bgen":
        convert_genotypes("other", *chromosome_filter, "--export", "bgen-1.2", "ref-first")
        samples = (tmp_path / "other.sample").rename(tmp_path / "everyone.sample")
        settings = {"samples": samples, "ref_first": True}
    elif form == "one file a chromosome":
        for chromosome in ("6", "10"):
            convert_genotypes(f"other_c{chromosome}", "--chr", chromosome, "--make-pgen", "vzs")
    else:
        convert_genotypes(
            "other", *chromosome_filter, "--make-pgen", *["psam-cols=sex"] * ("FID" in form)
        )
    bed_study = build_heart_study(cohort, tmp_path / "a", tmp_path / "plain")
    converted_study = build_heart_study(cohort, tmp_path / "b", tmp_path / "other*", **settings)
    for table in (run_gwas, lambda study: leads_by_disease(study, find_leads(study))):
        expected, actual = (
            table(s).drop(columns="file", errors="ignore") for s in (bed_study, converted_study)
        )
        assert bank.planted["heart"] in set(expected["variant"])
        pd.testing.assert_frame_equal(expected, actual, rtol=1e-3)


def test_variant_filters_x_chromosome_and_missing_ids(plink2, bank, cohort, tmp_path):
    strong = bank.calls[int(bank.planted["heart"][2:]) - 1]
    doses = {"rare": (np.arange(len(strong)) < 30) * 1.0, "blurred": 0.8 + 0.2 * strong}
    lines = [
        [chromosome, position, name, "G", "A", ".", ".", ".", "GT:DS", *(f"./.:{x}" for x in dose)]
        for chromosome, position, name, dose in [
            *(("chr1", 5, name, dose) for name, dose in doses.items()),
            ("chr2", 5, ".", bank.calls[0]),
            ("chrX", 9_000_000, ".", np.where(cohort.is_male, 2 * (strong > 0), strong)),
        ]
    ]
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    rows = ("\t".join(map(str, row)) for row in [[*header, *bank.people["id"]], *lines])
    notes = '##fileformat=VCFv4.2\n##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dose">\n'
    (tmp_path / "in.vcf").write_text(notes + "\n".join(rows) + "\n")
    sexes = pd.DataFrame({"#IID": bank.people["id"], "SEX": 2 - cohort.is_male})
    sexes.to_csv(tmp_path / "in.psam", sep="\t", index=False)
    command = [plink2, "--vcf", "in.vcf", "dosage=DS", "--psam", "in.psam", "--make-pgen"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    study = build_heart_study(cohort, tmp_path, tmp_path / "plink2.pgen")
    assert run_gwas(study)["chromosome"].tolist() == ["2", "X"]
    assert leads_by_disease(study, find_leads(study))["chromosome"].tolist() == ["X"] * 8
    assert (
        len(
            run_gwas(
                build_heart_study(cohort, tmp_path, tmp_path / "plink2.pgen", min_maf=0, min_info=0)
            )
        )
        == 4
    )


@pytest.mark.slow
def test_ldsc_recovers_planted_and_null_heritability(plink2, ldsc, tmp_path):
    bank, rng, nulls = simulate_biobank(5000, 12_000, seed=2), np.random.default_rng(2), 8
    calls = bank.calls.astype(np.float32)
    genetic = (rng.normal(size=len(calls)) / calls.std(axis=1)).astype(np.float32) @ calls
    genetic = (genetic - genetic.mean()) / genetic.std()
    aex = 10 + np.sqrt(0.5) * (genetic + rng.normal(size=5000))
    aex = np.column_stack([aex, 10 + rng.normal(size=(5000, nulls))])
    files = bank.write_files(tmp_path)
    settings = {"genotypes": files / "array", "ld_scores": files / "ld", "ldsc": ldsc}
    study = build_study(
        bank.build_cohort(), tmp_path, diseases=[], prevalences={"gut_1": 0.04}, **settings
    )
    table = heritability(
        replace(study, aex=aex, names=replace(study.names, signatures=tuple("abcdefghi")))
    )
    (planted, *_, disease), null = table.itertuples(), table[1:-1]
    assert 0.25 < planted.lower < 0.5 < planted.upper < 0.75
    # The null traits are independent, so calibrated estimates give standard normal z-scores.
    for scores in (null["h2"] / null["se"], (null["intercept"] - 1) / null["intercept_se"]):
        assert abs(scores.mean()) < norm.isf(0.005) / np.sqrt(nulls)
        assert chi2.ppf(0.005, nulls) < np.square(scores).sum() < chi2.isf(0.005, nulls)

    (log,) = (p for p in tmp_path.glob("ldsc-*/ldsc.log") if f"h2: {disease.h2} (" in p.read_text())
    statistics = log.read_text().split("--h2 ")[1].split()[0]
    assert (tmp_path / statistics).read_text().startswith("SNP\tA1\tA2\tZ\tN\n")
    command = [ldsc, "--h2", statistics, "--ref-ld-chr", "ld/", "--w-ld-chr", "ld/"]
    command += ["--pop-prev", "0.04", "--samp-prev", str(disease.cases / disease.n)]
    stdout = subprocess.run(
        command, cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout
    ldsc_estimates = (
        stdout.split("Total Liability scale h2: ")[1].replace("(", "").replace(")", "").split()
    )
    expected = pytest.approx(list(map(float, ldsc_estimates[:2])), abs=3e-4)
    assert [disease.liability, disease.liability_se] == expected


def test_three_way_check_detects_planted_gene(plink2, bank, cohort, files, tmp_path):
    study = build_study(
        cohort, tmp_path, check_genes=list(CARRIER_FRACTIONS), **get_rare_variant_settings(files)
    )
    burdens, rows = gene_burdens(study, list(CARRIER_FRACTIONS)), is_genotyped(bank, files)
    assert burdens.to_dict("list") == {
        gene: list(bank.compute_burden(gene)[rows]) for gene in CARRIER_FRACTIONS
    }
    pairs, by_disease = three_way(study, burdens)
    assert pairs[pairs["p"] < 0.01][["gene", "signature"]].to_numpy().tolist() == [
        ["HRT1", HEART_SIGNATURE]
    ]
    case_matrix = pd.crosstab(bank.diagnoses["id"], bank.diagnoses["code"])
    case_matrix = case_matrix.reindex(bank.people["id"][rows], fill_value=0)[list(CODES)]
    expected = np.corrcoef(bank.compute_burden("HRT1")[rows], case_matrix.T)[0, 1:]
    np.testing.assert_allclose(by_disease["r"][: len(CODES)], expected)
    assert pairs["r"][0] == pytest.approx(
        np.corrcoef(expected, build_true_signatures().psi[:, 0])[0, 1]
    )


def test_burden_counts_only_rare_called_variants_in_mask(plink2, bank, cohort, files, tmp_path):
    calls = bank.rare_calls.copy()
    calls[0, :100], calls[2] = -1, bank.calls[0]  # missing calls, and a common variant
    for name, part in {"one": slice(3), "two": slice(3, 6), "three": slice(6, None)}.items():
        write_bed(tmp_path / name, bank.rare[part], calls[part], bank.people["id"])
    settings = get_rare_variant_settings(files) | {"exome": tmp_path / "*.bed", "check_mask": "M1"}
    study = build_study(cohort, tmp_path, check_genes=["HRT1"], **settings)
    expected = np.where(calls[0] < 0, 0, 2 - calls[0]) + calls[4]
    assert gene_burdens(study, ["HRT1"])["HRT1"].tolist() == expected.tolist()


def test_regenie_inputs_pass_mock_validation(plink2, mock_regenie, bank, cohort, files, tmp_path):
    settings = {"engine": "regenie", "regenie": mock_regenie, **get_rare_variant_settings(files)}
    study = build_heart_study(cohort, tmp_path, files / "array", **settings)
    assert find_leads(study)["variant"].tolist() == [bank.planted["heart"]]
    assert burden_tests(study).query("significant")["gene"].tolist() == ["HRT1"]
    assert len(list(tmp_path.glob("ridge-*"))) == 1
    diseases = study.build_disease_traits(study.find_disease_cases(HEART_SIGNATURE), cohort.people)
    _, results = next(iter(gwas(study, diseases)))
    assert convert_log10p_to_z(results["log10p"]).argmax() == int(bank.planted["heart"][2:]) - 1


def test_regenie_commands_match_manual(cohort, files, tmp_path):
    (tmp_path / "imputed.pgen").touch()
    (tmp_path / "imputed.pvar").write_text("#CHROM POS ID REF ALT\n1 5 rs1 A G\n")
    samples = (files / "array.fam").read_text()
    (tmp_path / "imputed.psam").write_text(f"#FID IID PAT MAT SEX PHENO1\n{samples}")
    settings = {"engine": "regenie", "array": files / "array", "rank_normalise": False}

    def list_commands(genotypes):
        (second,) = gwas(build_heart_study(cohort, tmp_path, genotypes, **settings)).steps
        return [
            " ".join(re.sub(r".*/|-[0-9a-f]{12}", "", word) for word in step.arguments)
            for step in (*second.dependencies, second)
        ]

    tables = "--phenoFile phenotypes.tsv --covarFile covariates.tsv"
    assert list_commands(tmp_path / "imputed") == [
        f"--step 1 --bed array --extract plink.snplist {tables} --bsize 1000 --lowmem "
        "--lowmem-prefix tmp --use-relative-path --out regenie",
        f"--step 2 --pgen imputed {tables} --bsize 400 --pred regenie_pred.list --minINFO 0.7 "
        "--out regenie",
    ]
    assert "--minINFO" not in list_commands(files / "array")[1]


def test_missing_engine_writes_script_whose_results_are_reused(plink2, cohort, files, tmp_path):
    special_directory = tmp_path / 'it\'s $(touch run) `touch run`; "é" [1]'
    special_directory.mkdir()
    for suffix in ("bed", "bim", "fam"):
        shutil.copy(files / f"array.{suffix}", special_directory)
    program = special_directory / "plink 2"
    study = build_heart_study(
        cohort, special_directory / "work", special_directory / "array", plink2=str(program)
    )
    with pytest.raises(
        EngineMissing, match=r"(?s)package plink2.*run\.sh.*--glm.*genetics\.folder="
    ):
        run_gwas(study)
    program.write_text(f'#!/bin/sh\nexec {plink2} "$@"\n')
    program.chmod(0o755)
    subprocess.run(
        [special_directory / "work/run.sh"], cwd=tmp_path, check=True, capture_output=True
    )
    program.unlink()
    assert not list(tmp_path.rglob("run"))
    expected = run_gwas(build_heart_study(cohort, tmp_path, files / "array"))
    reordered = cohort.take(np.arange(len(cohort))[::-1])
    reused = build_heart_study(
        reordered,
        "elsewhere",
        special_directory / "array",
        plink2="absent",
        folder=special_directory / "work",
    )
    pd.testing.assert_frame_equal(run_gwas(reused), expected)
    for other in (
        replace(reused, aex=reused.aex[::-1]),
        replace(reused, settings=replace(reused.settings, min_maf=0.2)),
    ):
        with pytest.raises(EngineMissing):
            run_gwas(other)
    (special_directory / "array.bim").write_text(
        (special_directory / "array.bim").read_text().replace("rs", "snp")
    )
    with pytest.raises(EngineMissing):
        run_gwas(reused)


def test_engine_error_includes_log_and_command(plink2, cohort, files, tmp_path):
    for suffix in ("bed", "bim", "fam"):
        (tmp_path / f"cut.{suffix}").write_bytes((files / f"array.{suffix}").read_bytes()[:200_000])
    study = build_heart_study(cohort, tmp_path, tmp_path / "cut.bed")
    for _ in range(2):  # a failed step does not count as done
        with pytest.raises(UserError, match=r"(?s)PLINK 2 failed.*plink2 --pgen .*Error: .*size"):
            run_gwas(study)


def test_gwas_without_tested_variants_raises(plink2, bank, cohort, tmp_path):
    write_bed(tmp_path / "blank", bank.variants[:2], 0 * bank.calls[:2] - 1, bank.people["id"])
    with pytest.raises(UserError, match="has no variant with a P"):
        run_gwas(build_heart_study(cohort, tmp_path, tmp_path / "blank"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace(" zq", " "), "No cohort id is in .*'zq00000'"),
        (lambda text: text + "other zq00007 0 0 0 -9\n", "1 id of the cohort more than once"),
        (lambda text: text.replace(" ", ","), "4,000 lines without both"),
    ],
)
def test_unmatched_ids_are_rejected(bank, cohort, tmp_path, edit, message):
    write_bed(tmp_path / "few", bank.variants[:1], bank.calls[:1], bank.people["id"])
    (tmp_path / "few.fam").write_text(edit((tmp_path / "few.fam").read_text()))
    with pytest.raises(UserError, match=message):
        Genetics(tmp_path / "few").check(cohort)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"genotypes": "absent"}, "names no .bed"),
        ({"genotypes": ["array", "exome"], "engine": "regenie"}, "genetics.array=FILE"),
        ({"genotypes": "array", "ld_scores": "array"}, "names no LD scores"),
        ({"genotypes": "array", "prevalences": {"gut_1": 0.1}}, "needs genetics.ld_scores"),
        ({"genotypes": "array", "ld_scores": "ld", "prevalences": {"gut_1": 5}}, "prevalence of"),
        ({"genotypes": "array", "signatures": ["liver"]}, "genetics.signatures: 'liver'"),
        ({"genotypes": "array", "covariates": ["died"]}, "may not use 'died'"),
        ({"check_genes": ["APOB"], **get_rare_variant_settings()}, "sets.txt does not list APOB"),
        (
            {**get_rare_variant_settings(), "genotypes": "array", "sets": "masks.txt"},
            "masks.txt, line 1",
        ),
    ],
)
def test_invalid_settings_are_rejected_before_fitting(
    cohort, files, monkeypatch, settings, message
):
    monkeypatch.chdir(files)
    with pytest.raises(UserError, match=message):
        Genetics(**settings).check(cohort)


def test_fit_with_prs_is_rejected(cohort, files, tmp_path):
    study = build_heart_study(cohort, tmp_path, files / "array")
    with pytest.raises(UserError, match="circular"):
        replace(study, signatures=build_true_signatures(("prs_heart",)))


def test_first_twenty_pcs_are_in_numeric_order(cohort):
    people = cohort.people.assign(**{f"pc_{number}": 0.0 for number in range(40, 2, -1)})
    assert list_pc_columns(replace(cohort, people=people)) == [f"pc_{n}" for n in range(1, 21)]
