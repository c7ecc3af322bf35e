"""Conversion and validation of REGENIE's inputs, with real PLINK 2 and a mock of REGENIE."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from riskbench.analyses.genetics import (
    Genetics,
    burden_tests,
    gene_burdens,
    gwas,
    leads_by_disease,
    read_burden,
)
from riskbench.analyses.genetics.genotypes import find_genotypes
from riskbench.analyses.genetics.regenie import describe_exclusions
from riskbench.analyses.genetics.variant_files import iter_variants
from riskbench.analyses.genetics.workspace import Program, Workspace
from riskbench.core.errors import UserError
from tests.analyses.genetics.simulator import (
    build_study,
    get_rare_variant_settings,
    simulate_biobank,
    write_bed,
)

VARIANT_COUNT = 40


@pytest.fixture(scope="module")
def bank():
    return simulate_biobank(600, VARIANT_COUNT)


@pytest.fixture(scope="module")
def cohort(bank):
    return bank.build_cohort()


@pytest.fixture
def directory(bank, tmp_path):
    return bank.write_files(tmp_path, ungenotyped=0)


@pytest.fixture
def build_regenie_study(cohort, mock_regenie, directory):
    def build_named_study(genotypes="array", workspace="my workspace", **settings):
        settings |= {"engine": "regenie", "regenie": mock_regenie, "signatures": ["heart_1"]}
        return build_study(
            cohort, directory / workspace, genotypes=directory / genotypes, **settings
        )

    return build_named_study


def run_gwas(study):
    ((_, results),) = gwas(study)
    return results


def convert_array(plink2, directory, *arguments):
    command = [plink2, "--bfile", "array", *arguments, "--threads", "1", "--out", "other"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def rewrite_file(path, edit):
    path.write_bytes(edit(path.read_text()).encode())


def count_step1_variants(study):
    (log,) = study.workspace.directory.glob("ridge-*/messages.txt")
    return int(log.read_text().split()[-1])


@pytest.mark.parametrize("has_ids", [True, False])
def test_step1_omits_variants_without_variance(bank, directory, build_regenie_study, has_ids):
    calls = bank.calls.copy()
    calls[0], calls[1], calls[2], calls[3] = 0, 1, -1, np.arange(600) < 30
    variants = bank.variants if has_ids else bank.variants.assign(variant=".")
    write_bed(directory / "array", variants, calls, bank.people["id"])
    # The fourth variant varies only among excluded people.
    (directory / "excluded.txt").write_text("\n".join(bank.people["id"][:30]))
    study = build_regenie_study(exclude=directory / "excluded.txt")
    assert run_gwas(study)["variant"].tolist() == variants["variant"][4:].tolist()
    assert count_step1_variants(study) == VARIANT_COUNT - 4


def test_step1_options_select_variants_and_reach_regenie(directory, build_regenie_study):
    (directory / "pruned.txt").write_text("rs1\nrs5\nrs9\n")
    options = ["--extract", str(directory / "pruned.txt"), "--loocv"]
    study = build_regenie_study(regenie_step1_options=options)
    assert len(run_gwas(study)) == VARIANT_COUNT
    assert count_step1_variants(study) == 3
    assert "--loocv" in gwas(study).steps[0].dependencies[0].arguments


def test_chromosome_codes_and_order_are_converted(bank, directory, build_regenie_study):
    codes = ["0", "2", "1", "2", "23", "24", "25", "26", "MT", "chrUn_1"]
    variants = bank.variants[:10].assign(chromosome=codes)
    write_bed(directory / "part_b", variants, bank.calls[:10], bank.people["id"])
    write_bed(directory / "part_a", variants[7:9], bank.calls[7:9], bank.people["id"])
    study = build_regenie_study("part_*", array=directory / "part_b")
    results = run_gwas(study).set_index("variant")
    expected = {"rs2": "2", "rs3": "1", "rs4": "2", "rs5": "X", "rs6": "Y", "rs7": "X"}
    assert results["chromosome"].to_dict() == expected
    frequencies = results["frequency"][list(expected)]
    np.testing.assert_allclose(frequencies, bank.calls[1:7].mean(axis=1) / 2, rtol=1e-5)
    assert set(results["file"]) == {1}
    assert describe_exclusions(study.settings).endswith("Excluded: 6 GWAS variants.")


@pytest.mark.parametrize("form", ["zst", "psam", "sample", "fam", "bgen with MT"])
def test_sidecar_files_are_converted(plink2, bank, directory, build_regenie_study, form):
    expected_count = VARIANT_COUNT - (form == "bgen with MT")
    if form == "zst":
        convert_array(plink2, directory, "--make-pgen", "vzs")
    elif form == "psam":
        convert_array(plink2, directory, "--make-pgen", "psam-cols=sex")
    elif form == "fam":
        convert_array(plink2, directory, "--make-bed")
        rewrite_file(directory / "other.fam", lambda text: text.replace("0\t-9\n", "NA\t-9\r\n"))
    else:
        if form == "bgen with MT":
            variants = bank.variants.assign(chromosome=[*bank.variants["chromosome"][:-1], "MT"])
            write_bed(directory / "array", variants, bank.calls, bank.people["id"])
        convert_array(plink2, directory, "--export", "bgen-1.2", "id-paste=iid")
        ids = [line.split()[1] for line in (directory / "array.fam").read_text().splitlines()]
        (directory / "other.sample").write_text("\n".join(["ID", "0", *ids, ""]))
    study = build_regenie_study("other")
    results = run_gwas(study)
    assert results["n"].tolist() == [600] * expected_count
    # An independent regression shows that samples and alleles are still aligned.
    design = np.column_stack([bank.calls[0], np.ones(600), study.covariates])
    expected_beta = np.linalg.lstsq(design, study.aex[:, 0])[0][0]
    assert results["beta"][0] == pytest.approx(expected_beta, rel=1e-4)
    assert any(study.workspace.directory.glob("converted-*")) == (form == "bgen with MT")


@pytest.mark.parametrize("version", ["1.1", "1.2", "1.3"])
def test_bgen_variants_equal_bim_variants(plink2, directory, version):
    convert_array(plink2, directory, "--export", f"bgen-{version}")
    bed, bgen = (find_genotypes("", directory / name)[0] for name in ("array", "other"))
    assert list(iter_variants(bgen)) == list(iter_variants(bed))


def test_bgen_variants_are_read_from_index(plink2, directory):
    convert_array(plink2, directory, "--export", "bgen-1.2")
    columns = ["chromosome", "position", "rsid", "number_of_alleles", "file_start_position"]
    table = pd.DataFrame([("10", 5, "b", 3, 90), ("02", 7, "a", 2, 30)], columns=columns)
    with closing(sqlite3.connect(directory / "other.bgen.bgi")) as connection:
        table.to_sql("Variant", connection)
    (file,) = find_genotypes("", directory / "other")
    assert list(iter_variants(file)) == [("02", 7, "a", 2), ("10", 5, "b", 3)]


def test_multiallelic_variants_and_contigs_are_excluded(
    plink2, bank, directory, build_regenie_study
):
    header = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT"
    lines = ["##fileformat=VCFv4.2", "\t".join([*header.split(), *bank.people["id"]])]
    for row, (code, alt) in enumerate([("chr1", "A"), ("chr1", "A,T"), ("chrUn_1", "A")]):
        calls = np.array(["0/0", "0/1", "1/1"])[bank.calls[row]]
        lines.append("\t".join([*f"{code} {row + 1} v{row} G {alt} . . . GT".split(), *calls]))
    (directory / "in.vcf").write_text("\n".join([*lines, ""]))
    command = [plink2, "--vcf", "in.vcf", "--allow-extra-chr", "--make-pgen", "--out", "other"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    study = build_regenie_study("other", min_cases=10)
    results = run_gwas(study)
    assert results["variant"].tolist() == ["v0"]
    leads = results.assign(signature=study.names.signatures[0])
    assert set(leads_by_disease(study, leads)["variant"]) == {"v0"}


def test_step1_filter_counts_only_people_with_phenotype(bank, directory, build_regenie_study):
    calls, is_male = bank.calls.copy(), (bank.people["sex"] == "male").to_numpy()
    calls[0] *= is_male
    codes = [*bank.variants["chromosome"][:-3], "XY", "X", "XY"]
    write_bed(directory / "array", bank.variants.assign(chromosome=codes), calls, bank.people["id"])
    study = build_regenie_study()
    cases = {"female-only": np.flatnonzero(~is_male)[:100]}
    list(gwas(study, study.build_disease_traits(cases, bank.people)))
    assert count_step1_variants(study) == VARIANT_COUNT - 4


def test_step2_runs_after_workspace_moves(plink2, directory, build_regenie_study):
    convert_array(plink2, directory, "--make-pgen", "vzs")
    run_gwas(build_regenie_study("other"))
    shutil.move(directory / "my workspace", directory / "moved")
    study = build_regenie_study("other", "moved", min_info=0.5)
    assert len(run_gwas(study)) == VARIANT_COUNT
    assert [len(list(directory.glob(f"moved/{n}-*"))) for n in ("ridge", "gwas")] == [1, 2]


def test_burden_tests_with_domains_and_sex_chromosomes(bank, directory, build_regenie_study):
    rare = bank.rare.assign(
        chromosome=bank.rare["chromosome"].map({1: "1", 2: "24", 3: "23", 4: "26"}),
        domain=np.resize(["N.term", "N.term", "LoF"], len(bank.rare)),
    )
    for code, part in rare.groupby("chromosome"):
        write_bed(directory / f"exome_{code}", part, bank.rare_calls[part.index], bank.people["id"])
    options = {"sep": " ", "header": False, "lineterminator": "\r\n", "encoding": "utf-8-sig"}
    annotations = pd.concat([rare, rare[:1]])[["variant", "gene", "domain", "kind"]]
    annotations.to_csv(directory / "annotations.txt", index=False, **options)
    columns = {"chromosome": "first", "position": "first", "variant": ",".join}
    rare.groupby("gene").agg(columns).to_csv(directory / "sets.txt", **options)
    (directory / "masks.txt").write_text("M1 LoF\r\n\r\nM2.b LoF,missense\r\n")
    settings = get_rare_variant_settings(directory) | {"exome": directory / "exome_*"}
    study = build_regenie_study(check_mask="M1", check_maf=0.05, **settings)
    tests = burden_tests(study).set_index("gene")
    assert tests["chromosome"].to_dict() == {"HRT1": "1", "NULL1": "Y", "NULL2.1": "X"}
    assert describe_exclusions(study.settings).endswith("6 exome variants, 1 gene.")
    all_tests = read_burden(list(study.workspace.directory.glob("burden-*/*.regenie")))
    assert set(all_tests["gene"]) == set(tests.index)
    assert set(all_tests["domain"]) == {"", "N.term", "LoF"}
    assert set(all_tests["mask"]) == {"M1", "M2.b"}
    # A domain that is named like a category does not put a variant into that category's mask.
    calls = bank.rare_calls
    expected = (2 - calls[0]) + calls[2] + calls[4]
    assert gene_burdens(study, ["HRT1"])["HRT1"].sort_index().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("annotations.txt", lambda text: text + "rare0 HRT1 other\n", "several annotations"),
        ("annotations.txt", lambda text: text + "rare0 G domain LoF\n", "4 fields for rare0"),
        ("sets.txt", lambda text: text.replace("rare", "rs"), "No genotyped variant"),
        ("sets.txt", lambda text: text.replace("5000", "5e3"), "HRT1 has position '5e3'"),
        ("masks.txt", lambda text: text.upper(), "No genotyped variant"),
        ("masks.txt", lambda text: text + "M1 missense\n", "several definitions"),
        ("exome.fam", lambda text: text.replace("fzq", "zq"), "different family ids"),
        ("array.bim", lambda _: "MT rs1 0 5 A G\n", "chromosomes 1 to 22"),
        ("array.bim", lambda text: text + "1 rs0\n", "line 41 has only 2 fields"),
    ],
)
def test_unconvertible_inputs_are_rejected_before_fitting(cohort, directory, name, edit, message):
    rewrite_file(directory / name, edit)
    with pytest.raises(UserError, match=message):
        Genetics(directory / "array", **get_rare_variant_settings(directory)).check(cohort)


def test_nauto_option_is_rejected():
    with pytest.raises(UserError, match="regenie_options must not have --nauto"):
        Genetics("array", regenie_options=["--nauto", 23])


@pytest.mark.parametrize(
    ("chromosome", "scale", "message"),
    [(1, 0, "low variance"), (24, 1, "unknown chromosome"), ("MT", 1, "unknown chromosome")],
)
def test_mock_rejects_unprepared_array(bank, mock_regenie, tmp_path, chromosome, scale, message):
    variants = bank.variants[:1].assign(chromosome=chromosome)
    write_bed(tmp_path / "array", variants, scale * bank.calls[:1], bank.people["id"])
    table = pd.DataFrame({"FID": "f" + bank.people["id"], "IID": bank.people["id"]})
    table.assign(y=bank.people["pc_1"]).to_csv(tmp_path / "y", sep=" ", index=False)
    arguments = "--step 1 --bed array --phenoFile y --covarFile y --bsize 1 --out out"
    result = subprocess.run(
        [mock_regenie, *arguments.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert message in result.stderr


def test_step_directory_name_is_stable(tmp_path):
    """Stored workspaces are reused only while the hash of a step's arguments is unchanged."""
    arguments = ["--maf", 0.01, "--out", "{here}/plink"]
    step = Workspace(tmp_path).plan_step("gwas", Program("P", "p", ""), arguments)
    assert step.directory.name == "gwas-eee3b3ee0574"
