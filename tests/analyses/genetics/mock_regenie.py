"""A mock of REGENIE 4.1.

It refuses the arguments and inputs that REGENIE refuses, and writes ordinary least-squares results
in REGENIE's format. It does not implement REGENIE's method. PLINK 2 decodes .pgen and .bgen files.
"""

import argparse
import re
import subprocess
import sys
from itertools import compress, product
from pathlib import Path

import numpy as np
from scipy.special import log_ndtr

parser = argparse.ArgumentParser(allow_abbrev=False)
for name in ("step", "phenoFile", "covarFile", "bsize", "out"):
    parser.add_argument(f"--{name}", required=True)
for name in ("lowmem-prefix", "pred", "minINFO", "anno-file", "set-list", "mask-def", "aaf-bins"):
    parser.add_argument(f"--{name}")
for name in ("bed", "pgen", "bgen", "sample", "extract", "threads"):
    parser.add_argument(f"--{name}")
for name in ("lowmem", "apply-rint", "bt", "firth", "approx", "loocv", "ref-first"):
    parser.add_argument(f"--{name}", action="store_true")
parser.add_argument("--use-relative-path", action="store_true")
arguments = parser.parse_args()


def require_valid(condition, message):
    if not condition:
        sys.exit(f"ERROR: {message}")


def read_fields(path, separators=" \t"):
    """Split the lines of `path`, keeping blank lines, carriage returns and any byte order mark."""
    require_valid(Path(path).is_file(), f"cannot open {path}")
    lines = Path(path).read_bytes().decode().removesuffix("\n").split("\n")
    return [re.findall(f"[^{separators}]+", line) for line in lines]


def parse_chromosome(code):
    code = code.removeprefix("chr")
    if code in ("X", "Y", "XY", "PAR1", "PAR2"):
        return 23
    require_valid(code.isdecimal() and 1 <= int(code) <= 23, f"unknown chromosome code {code}")
    return int(code)


def read_genotypes():
    """Return the people, the .bim rows with numeric chromosomes, and the first allele's counts."""
    if arguments.bed:
        samples, prefix = read_fields(f"{arguments.bed}.fam"), arguments.bed
        require_valid(
            all(len(row) >= 6 and row[4] in "012" for row in samples), "malformed fam file"
        )
    else:
        if arguments.pgen:
            header, *samples = read_fields(f"{arguments.pgen}.psam")
            require_valid(header[:2] == ["#FID", "IID"], "psam header must start with #FID IID")
            header, *rows = (r for r in read_fields(f"{arguments.pgen}.pvar") if r[0][:2] != "##")
            require_valid(
                header[:5] == ["#CHROM", "POS", "ID", "REF", "ALT"], "malformed pvar header"
            )
            require_valid(
                not any("," in row[4] for row in rows), "only bi-allelic variants are accepted"
            )
            for row in rows:
                parse_chromosome(row[0])
            source = ["--pfile", arguments.pgen]
        else:
            header, types, *samples = read_fields(arguments.sample)
            require_valid(
                header[:2] + types[:2] == ["ID_1", "ID_2", "0", "0"], "malformed sample header"
            )
            require_valid(
                all(r[3:4] in ([], ["NA"], ["0"], ["1"], ["2"]) for r in samples), "sex code"
            )
            order = "ref-first" if arguments.ref_first else "ref-last"
            source = ["--bgen", arguments.bgen, order, "--sample", arguments.sample]
        prefix = f"{arguments.out}_decoded"
        command = ["plink2", *source, "--make-bed", "--threads", "1", "--out", prefix]
        subprocess.run(command, check=True, capture_output=True)
    people = [tuple(row[:2]) for row in samples]
    require_valid(len(set(people)) == len(people), "duplicate individual")
    rows = read_fields(f"{prefix}.bim")
    require_valid(all(len(row) >= 6 for row in rows), "malformed bim file")
    variants = [[parse_chromosome(code), *fields] for code, *fields in rows]
    numbers = [row[0] for row in variants]
    require_valid(numbers == sorted(numbers), "chromosomes are not in ascending order")
    packed = np.fromfile(f"{prefix}.bed", np.uint8, offset=3).reshape(len(variants), -1)
    bits = np.unpackbits(packed, axis=1, bitorder="little")
    low, high = bits[:, ::2], bits[:, 1::2]
    return people, variants, np.where(low > high, np.float32("nan"), 2 - low - high)


def read_table(path):
    header, *rows = read_fields(path)
    assert header[:2] == ["FID", "IID"]
    assert all(len(row) == len(header) for row in rows)
    values = {(f, i): [np.nan if x == "NA" else float(x) for x in rest] for f, i, *rest in rows}
    return header[2:], values


traits, phenotypes = read_table(arguments.phenoFile)
_, covariates = read_table(arguments.covarFile)
model = f"{arguments.apply_rint} {arguments.bt}"
people, variants, calls = read_genotypes()
sample_rows = [
    row for row, person in enumerate(people) if not np.isnan(phenotypes.get(person, np.nan)).all()
]
calls = calls[:, sample_rows].astype(float)
means = np.nansum(calls, axis=1) / np.maximum(np.isfinite(calls).sum(axis=1), 1)
calls = np.where(np.isnan(calls), means[:, None], calls)
y = np.array([phenotypes[people[row]] for row in sample_rows])
x = np.array([[1, *covariates[people[row]]] for row in sample_rows])
assert not arguments.bt or set(y[~np.isnan(y)]) == {0, 1}
# Where variants are selected by id, only the first with each id is read.
row_by_variant = {row[1]: index for index, row in reversed(list(enumerate(variants)))}
if arguments.extract:
    rows = sorted({row_by_variant[name] for name, *_ in read_fields(arguments.extract)})
    variants, calls = [variants[row] for row in rows], calls[rows]

if arguments.step == "1":
    basis = np.linalg.qr(x)[0]
    deviations = (calls - calls @ basis @ basis.T).std(axis=1)
    require_valid(
        deviations.min() > 1e-6, f"SNP {variants[deviations.argmin()][1]} has low variance"
    )
    loco = Path(f"{arguments.out}_1.loco")
    loco.write_text(model)
    loco = loco if arguments.use_relative_path else loco.absolute()
    Path(f"{arguments.out}_pred.list").write_text("".join(f"{t} {loco}\n" for t in traits))
    print(f"n_snps = {len(variants)}")
    sys.exit()
assert arguments.bt == arguments.firth == arguments.approx
predictions = read_fields(arguments.pred)
require_valid(all(len(row) == 2 for row in predictions), "malformed list of predictions")
assert [(t, Path(loco).read_text()) for t, loco in predictions] == [(t, model) for t in traits]

comment, labels = "", [(c, p, name, second, first) for c, name, _, p, first, second in variants]
if arguments.anno_file:
    rows = read_fields(arguments.anno_file, " \t,")
    require_valid({len(row) for row in rows} in ({3}, {4}), "malformed annotation file")
    rows = [row for row in rows if row[0] in row_by_variant]
    kinds = {(row[0], row[1]): row[-1] for row in rows}
    domains = {(row[0], row[1]): f"{row[2]}." for row in rows if len(row) == 4}
    require_valid(len(kinds) == len(rows), "duplicate variant annotations")
    minor = np.where(calls.mean(axis=1, keepdims=True) > 1, 2 - calls, calls)
    comment, labels, burdens = "##MASKS=<M1=...>\n", [], []
    for gene, code, position, *names in read_fields(arguments.set_list, " \t,"):
        chromosome = parse_chromosome(code)
        for (mask, *categories), domain in product(
            read_fields(arguments.mask_def, " \t,"),
            sorted({"", *(domains.get((name, gene), "") for name in names)}),
        ):
            mask_genotypes = minor[
                [
                    row_by_variant[name]
                    for name in names
                    if kinds.get((name, gene)) in categories
                    and domain in ("", domains.get((name, gene)))
                ]
            ]
            for name in ("singleton", *(f"{float(b):g}" for b in arguments.aaf_bins.split(","))):
                max_allele_count = 1 if name == "singleton" else float(name) * 2 * len(sample_rows)
                is_rare = mask_genotypes.sum(axis=1) <= max_allele_count
                if (burden := mask_genotypes[is_rare].max(axis=0, initial=0)).any():
                    allele = f"{mask}.{name}"
                    labels.append((chromosome, position, f"{gene}.{domain}{allele}", "ref", allele))
                    burdens.append(burden)
    require_valid(burdens, "no sets are left to be analyzed")
    calls = np.array(burdens)
is_polymorphic = calls.std(axis=1) > 0
labels, calls = list(compress(labels, is_polymorphic)), calls[is_polymorphic]

for trait, values in zip(traits, y.T, strict=True):
    is_observed = ~np.isnan(values)
    basis = np.linalg.qr(x[is_observed])[0]
    g, t = (a - a @ basis @ basis.T for a in (calls[:, is_observed], values[is_observed]))
    beta, se = g @ t / (g * g).sum(axis=1), t.std() / np.sqrt((g * g).sum(axis=1))
    log10p = -(log_ndtr(-np.abs(beta / se)) + np.log(2)) / np.log(10)
    with Path(f"{arguments.out}_{trait}.regenie").open("w") as file:
        file.write(
            f"{comment}CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N TEST BETA SE CHISQ LOG10P EXTRA\n"
        )
        for label, frequency, b, s, p in zip(
            labels, calls.mean(axis=1) / 2, beta, se, log10p, strict=True
        ):
            print(
                *label,
                f"{frequency:g}",
                is_observed.sum(),
                "ADD",
                b,
                s,
                (b / s) ** 2,
                p,
                "NA",
                file=file,
            )
