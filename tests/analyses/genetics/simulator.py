"""A simulated biobank with planted causal variants, and its genotype files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from riskbench import Signatures
from riskbench.analyses.genetics import Genetics, GeneticStudy
from riskbench.analyses.names import Names
from riskbench.cohorts.tables import from_tables

GROUPS = ("heart", "gut", "lung")
CODES = tuple(f"{group}_{number}" for group in GROUPS for number in range(1, 9))
#: The proportion of people who carry a variant in each gene.
CARRIER_FRACTIONS = {"HRT1": 0.03, "NULL1": 0.03, "NULL2.1": 0.02, "SCARCE": 0.003}
VARIANTS_PER_GENE = 6


@dataclass
class Biobank:
    """`calls` and `rare_calls` are copies of the first allele, variants x people."""

    people: pd.DataFrame
    diagnoses: pd.DataFrame
    variants: pd.DataFrame
    calls: np.ndarray
    rare: pd.DataFrame
    rare_calls: np.ndarray
    #: The variant that acts on each group of diseases.
    planted: dict

    def build_cohort(self):
        return from_tables(self.people, self.diagnoses)

    def compute_burden(self, gene):
        gene_calls = self.rare_calls[(self.rare["gene"] == gene).to_numpy()]
        return np.where(gene_calls.mean(axis=1, keepdims=True) > 1, 2 - gene_calls, gene_calls).sum(
            axis=0
        )

    def write_files(self, directory, ungenotyped=50):
        """Write all files, with genotypes permuted and `ungenotyped` ids not in the cohort."""
        self.people.to_csv(directory / "people.csv", index=False)
        self.diagnoses.to_csv(directory / "diagnoses.csv", index=False)
        rows = np.random.default_rng(0).permutation(len(self.people))
        ids = self.people["id"].to_numpy()[rows]
        ids[:ungenotyped] = [f"stranger{number}" for number in range(ungenotyped)]
        write_bed(directory / "array", self.variants, self.calls[:, rows], ids)
        write_bed(directory / "exome", self.rare, self.rare_calls[:, rows], ids)
        annotations = self.rare[["variant", "gene", "kind"]]
        annotations.to_csv(directory / "annotations.txt", sep=" ", header=False, index=False)
        sets = self.rare.groupby("gene").agg(
            {"chromosome": "first", "position": "first", "variant": ",".join}
        )
        sets.to_csv(directory / "sets.txt", sep=" ", header=False)
        (directory / "masks.txt").write_text("M1 LoF\nM2 LoF,missense\n")
        genes = self.variants.iloc[::10].assign(gene=lambda v: "G" + v["variant"].str[2:])
        genes = genes.assign(start=genes["position"] - 100, end=genes["position"] + 100)
        genes[["gene", "chromosome", "start", "end"]].to_csv(directory / "genes.csv", index=False)
        write_ld_scores(directory / "ld", self.variants, self.calls)
        return directory


def simulate_common_variants(rng, person_count, variant_count):
    """Blocks of 1 to 12 correlated variants, 10 kb apart, with at least 2 Mb between blocks."""
    block = np.repeat(np.arange(variant_count), rng.integers(1, 13, variant_count))[:variant_count]
    frequency = rng.uniform(0.1, 0.9, block[-1] + 1).astype(np.float32)[:, None]
    calls = np.zeros((variant_count, person_count), np.int8)
    for _ in range(2):
        shared = rng.random((len(frequency), person_count), np.float32) < frequency
        draw = rng.random((variant_count, person_count), np.float32)
        calls += np.where(draw < 0.15, draw < 0.15 * frequency[block], shared[block])
    chromosome = 1 + block * 22 // (block[-1] + 1)
    offset = pd.Series(block * 2_000_000 + np.arange(variant_count) * 10_000)
    variants = pd.DataFrame(
        {
            "chromosome": chromosome,
            "variant": [f"rs{number + 1}" for number in range(variant_count)],
            "position": offset - offset.groupby(chromosome).transform("min") + 1000,
            "block": block,
        }
    )
    return variants, calls


def simulate_biobank(people=4000, variants=3000, seed=0, effects=(0.55, 0.3, 0.0), rare_effect=1.6):
    """Simulate a biobank in which each group of diseases shares a liability.

    `effects` are the log hazard ratios per SD of one causal variant for each group. `rare_effect`
    is the log hazard ratio per HRT1 allele for the heart diseases.
    """
    rng = np.random.default_rng(seed)
    common, calls = simulate_common_variants(rng, people, variants)
    rare = pd.DataFrame({"gene": np.repeat(list(CARRIER_FRACTIONS), VARIANTS_PER_GENE)})
    rare["chromosome"] = 1 + rare.index // VARIANTS_PER_GENE
    rare["position"] = 5000 + rare.index
    rare["variant"] = [f"rare{number}" for number in rare.index]
    rare["kind"] = np.resize(["LoF", "missense"], len(rare))
    carrier_probability = (
        rare["gene"].map(CARRIER_FRACTIONS).to_numpy()[:, None] / VARIANTS_PER_GENE
    )
    rare_calls = (rng.random((len(rare), people)) < carrier_probability).astype(np.int8)
    rare_calls[::3] = 2 - rare_calls[::3]  # the first allele need not be the minor one
    table = pd.DataFrame(
        {
            "id": [f"zq{number:05}" for number in range(people)],
            "sex": rng.choice(["female", "male"], people),
            "recruitment_age": rng.integers(40, 70, people).astype(float),
            "start_age": 30.0,
            "end_age": 80.0,
            "died": False,
            **{f"pc_{number}": rng.normal(size=people) for number in (1, 2)},
        }
    )
    rows = [variants * part // 40 * 10 for part in (1, 2, 3)]
    planted = {g: common["variant"][r] for g, r, e in zip(GROUPS, rows, effects, strict=True) if e}
    bank = Biobank(table, None, common, calls, rare, rare_calls, planted)
    causes = calls[rows] - calls[rows].mean(axis=1, keepdims=True)
    liability = np.array(effects)[:, None] * causes / causes.std(axis=1, keepdims=True)
    liability += 1.2 * rng.normal(size=liability.shape)
    liability[0] += rare_effect * bank.compute_burden("HRT1")
    hazard = 0.002 * np.exp(np.repeat(liability, len(CODES) // len(GROUPS), axis=0))
    ages = 30 + rng.exponential(1 / hazard)
    kind, person = np.nonzero(ages < 80)
    bank.diagnoses = pd.DataFrame(
        {"id": table["id"].to_numpy()[person], "code": np.array(CODES)[kind]}
    ).assign(age=ages[kind, person].round(2))
    return bank


def write_bed(prefix, variants, calls, ids):
    """Write a PLINK fileset. A call of -1 is missing, and FIDs differ from IIDs."""
    bits = np.array([3, 2, 0, 1], np.uint8)[np.pad(calls, ((0, 0), (0, -len(ids) % 4)))]
    packed = bits[:, ::4] | bits[:, 1::4] << 2 | bits[:, 2::4] << 4 | bits[:, 3::4] << 6
    prefix.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    lines = variants.assign(cm=0, first="A", second="G")
    columns = ["chromosome", "variant", "cm", "position", "first", "second"]
    lines[columns].to_csv(prefix.with_suffix(".bim"), sep="\t", header=False, index=False)
    prefix.with_suffix(".fam").write_text(
        "".join(f"f{person_id} {person_id} 0 0 0 -9\n" for person_id in ids)
    )


def write_ld_scores(directory, variants, calls):
    """A file for each chromosome. A score is the sum of unbiased r² within the variant's block."""
    directory.mkdir()
    scores = np.empty(len(variants))
    for rows in variants.groupby("block").indices.values():
        squared = np.atleast_2d(np.corrcoef(calls[rows])) ** 2
        scores[rows] = (squared - (1 - squared) / (calls.shape[1] - 2)).sum(axis=1)
    table = variants.rename(columns={"chromosome": "CHR", "variant": "SNP", "position": "BP"})
    for chromosome, chromosome_scores in (
        table[["CHR", "SNP", "BP"]].assign(L2=scores).groupby("CHR")
    ):
        chromosome_scores.to_csv(directory / f"{chromosome}.l2.ldscore.gz", sep="\t", index=False)
        (directory / f"{chromosome}.l2.M_5_50").write_text(f"{len(chromosome_scores)}\n")


def get_rare_variant_settings(directory=Path()):
    """Return the settings for the rare-variant files of `Biobank.write_files`."""
    return {name: directory / f"{name}.txt" for name in ("annotations", "sets", "masks")} | {
        "exome": directory / "exome"
    }


def build_true_signatures(covariates=()):
    psi = np.array([[code.startswith(g) for g in (*GROUPS, "none")] for code in CODES]) * 3.0 - 2
    phi = np.tile(psi - 6, (2, 1, 1))
    gamma = np.zeros((len(covariates), psi.shape[1]))
    return Signatures(CODES, np.array([30.5, 31.5]), psi, phi, np.exp(phi), covariates, gamma)


def estimate_aex(cohort):
    """Approximate AEX without a fit: 50 years times each group's smoothed share of diagnoses."""
    counts = np.tile([0.5, 0.5, 0.5, 4.0], (len(cohort), 1))
    events = cohort.diagnoses.select(CODES)
    np.add.at(counts, (events.person, events.kind * len(GROUPS) // len(CODES)), 1)
    return 50 * counts / counts.sum(axis=1, keepdims=True)


def build_study(cohort, directory, /, aex=None, **settings):
    """Return a validated study of the true signatures, with PLINK limited to one thread."""
    settings, signatures = Genetics(**{"threads": 1, **settings}), build_true_signatures()
    settings.check(cohort)
    aex = estimate_aex(cohort) if aex is None else aex
    return GeneticStudy(settings, cohort, signatures, Names.of(signatures, cohort), aex, directory)
