"""The result readers, and the summaries computed from result tables."""

import gzip

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, norm

from riskbench.analyses.genetics import (
    inflation,
    lead_variants,
    manhattan_points,
    nearest_genes,
    overlaps,
    qq_points,
    read_burden,
    read_genes,
    read_results,
    select_top_tests,
    signature_only,
)
from riskbench.analyses.genetics.results import compute_min_carriers, convert_log10p_to_z
from riskbench.core.errors import UserError

HEADER = "CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N TEST BETA SE CHISQ LOG10P EXTRA\n"


def build_variants(chromosome, position, log10p):
    table = pd.DataFrame({"chromosome": chromosome, "position": position, "log10p": log10p})
    return table.astype({"chromosome": "category"})


def test_reads_real_regenie_output(shared):
    path = shared / "genetics/regenie_example/test_bin_out_firth_Y1.regenie"
    rows = [line.split() for line in path.read_text().splitlines()[1:]]
    rows = [row for row in rows if row[12] != "NA"]
    results = read_results(path)
    assert len(results) == len(rows) > 900
    texts = ["chromosome", "variant", "other_allele", "effect_allele"]
    assert results[texts].to_numpy().tolist() == [[row[i] for i in (0, 2, 3, 4)] for row in rows]
    numbers = np.array([[row[i] for i in (1, 5, 7, 9, 10, 12, 11)] for row in rows], float)
    columns = ["position", "frequency", "n", "beta", "se", "log10p"]
    np.testing.assert_allclose(results[columns], numbers[:, :-1], rtol=1e-6)
    np.testing.assert_allclose(
        convert_log10p_to_z(results["log10p"]) ** 2, numbers[:, -1], rtol=1e-4
    )
    assert inflation(results) == pytest.approx(np.median(numbers[:, -1]) / 0.454936, rel=1e-3)


def test_failed_rare_and_non_additive_tests_are_dropped(tmp_path):
    lines = [
        "23 7 007 G A 0.99 500 ADD 1 0.1 100 4000.5 NA",
        "chr10 9 rs2 G A 0.01 500 ADD 1 0.1 100 2 NA",
        "2 9 rs3 G A 0.5 500 ADD 1 0.1 100 2 NA",
        "2 9 rs3 G A 0.5 500 ADD-INT_SNP 1 0.1 100 9 NA",
        "2 10 rs4 G A 0.995 500 ADD 1 0.1 100 9 NA",
        "2 11 rs5 G A 0.5 500 ADD NA NA NA NA TEST_FAIL",
    ]
    path = tmp_path / "out.regenie.gz"
    path.write_bytes(gzip.compress((HEADER + "\n".join(lines)).encode()))
    results = read_results(path, min_maf=0.01)
    assert results["variant"].tolist() == ["007", "rs2", "rs3"]
    assert results["chromosome"].sort_values().tolist() == ["2", "10", "X"]
    assert norm.logsf(convert_log10p_to_z(results["log10p"])[0]) == pytest.approx(
        -4000.5 * np.log(10) - np.log(2)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no column #CHROM"), (HEADER + "1 7 rs1 G A 0.3 50", "cannot be read")],
    ids=["empty", "cut short"],
)
def test_malformed_results_are_rejected(tmp_path, text, message):
    (path := tmp_path / "out.regenie").write_text(text)
    with pytest.raises(UserError, match=message):
        read_results(path)


def test_empty_results_have_no_inflation_or_leads(tmp_path):
    (path := tmp_path / "out.regenie").write_text(HEADER)
    results = read_results(path)
    assert np.isnan(inflation(results))
    assert lead_variants(results).empty


def test_burden_ids_and_thresholds(tmp_path):
    tests = {"LDLR.M1.singleton": 6, "LDLR.M2.0.01": 9, "LDLR.M2.1e-05": 7, "AC1.2.M1.0.0001": 5.7}
    tests |= {f"G{number}.M1.0.1": 5.5 for number in range(20_000)}
    lines = [f"1 5 {name} ref M 0.001 500 ADD 1 0.1 9 {p} NA\n" for name, p in tests.items()]
    (path := tmp_path / "out.regenie").write_text(f'##MASKS=<M1="LoF">\n{HEADER}{"".join(lines)}')
    burden = read_burden(path)
    assert burden[["gene", "mask", "bin"]][:4].to_numpy().tolist() == [
        ["LDLR", "M1", "singleton"],
        ["LDLR", "M2", "0.01"],
        ["LDLR", "M2", "1e-05"],
        ["AC1.2", "M1", "0.0001"],
    ]
    best = select_top_tests([("a", burden), ("b", burden)]).query(
        "significant and signature == 'a'"
    )
    columns = ["gene", "bin", "masks", "jointly"]
    assert best[columns].to_numpy().tolist() == [
        ["LDLR", "0.01", 2, True],
        ["AC1.2", "0.0001", 1, False],
    ]


def test_min_carriers_rounds_half_allele_count_up():
    n = np.arange(400_000, 400_100)
    for alleles, expected in {1: 1, 2: 1, 40: 20, 41: 21}.items():
        printed = np.array([f"{alleles / 2 / sample_size:g}" for sample_size in n], np.float32)
        assert set(compute_min_carriers(pd.DataFrame({"frequency": printed, "n": n}))) == {expected}


@pytest.mark.parametrize("seed", range(5))
def test_lead_variants_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    table = build_variants(
        rng.choice(["1", "2"], 300), rng.integers(1, 900, 300), rng.uniform(5, 12, 300)
    )
    expected = []
    for chromosome, position, log10p in table.sort_values("log10p").to_numpy()[::-1]:
        is_distant = all(c != chromosome or abs(p - position) > 20 for c, p in expected)
        if 10**-log10p < 5e-8 and is_distant:
            expected.append((chromosome, position))
    leads = lead_variants(table, distance=20)
    assert list(zip(leads["chromosome"], leads["position"], strict=True)) == sorted(expected)


def test_inflation_and_thinned_plot_points():
    rng, count = np.random.default_rng(0), 400_000
    log10p = -np.log10(chi2.sf(1.2 * rng.normal(size=count) ** 2, 1))
    table = build_variants(rng.choice(["1", "2"], count), rng.integers(1, 10**8, count), log10p)
    assert inflation(table) == pytest.approx(1.2, abs=0.01)
    points, quantiles = manhattan_points(table), qq_points(table)
    assert len(points) < count / 8
    assert (points["log10p"] > 4.995).sum() >= (log10p > 5).sum() > 5
    assert quantiles["observed"].iloc[[0, -1]].tolist() == [log10p.max(), log10p.min()]
    assert quantiles["upper"][0] == pytest.approx(-np.log10(1 - 0.975 ** (1 / count)))


def test_signature_only_flags_and_locus_overlaps():
    leads = build_variants("1", [100, 400_000, 5_000_000, 9_000_000], [9.0, 20, 8, 8])
    leads = leads.assign(signature=list("ABAB"), variant=".", effect_allele="T")
    tests = leads.iloc[[0, 1, 1, 2]].assign(disease=list("xyzx"), log10p=[3.0, 8, 1, 7.3])
    assert signature_only(leads, tests).tolist() == [True, False, True, pd.NA]
    traits_by_locus = overlaps(leads, tests).groupby("locus")["trait"].sum().to_dict()
    assert traits_by_locus == {"1:400000": "ABy", "1:5000000": "A", "1:9000000": "B"}


@pytest.mark.parametrize(
    "header",
    [
        "gene,chromosome,start,end",
        "Gene name,Chromosome/scaffold name,Gene start (bp),Gene end (bp)",
    ],
)
def test_nearest_gene_and_distance(tmp_path, header):
    rows = 'LONG,chr1,100,"5,000"\nINNER,1,200,300\n,1,5400,5500\nNEXT,1,6000,7000\nXG,23,1,9\n'
    (path := tmp_path / "genes.csv").write_text(f"{header}\n{rows}")
    positions = build_variants(["1", "1", "1", "1", "X", "2"], [250, 4000, 5450, 5600, 10, 5], 9)
    annotated = nearest_genes(positions, read_genes(path))
    assert annotated["gene"].tolist() == ["INNER, LONG", "LONG", "LONG", "NEXT", "XG", ""]
    assert annotated["gene_distance"].tolist() == [0, 0, 450, 400, 1, pd.NA]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("A,1,5.5E+07,5.6E+07", "no exact position"),
        ("A,1,9,3", "end < start"),
        ("A,,1,3", "no value"),
    ],
)
def test_genes_with_invalid_coordinates_are_rejected(tmp_path, row, message):
    (path := tmp_path / "genes.csv").write_text(f"gene,chr,start,end\n{row}\n")
    with pytest.raises(UserError, match=f"genes.csv, column '.*': 1 row with {message}"):
        read_genes(path)
