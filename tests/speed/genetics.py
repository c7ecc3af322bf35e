"""Reading and plotting one signature's GWAS results, for ten million variants."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from riskbench.analyses.genetics import lead_variants, manhattan_points, qq_points, read_results
from riskbench.analyses.genetics.figures import manhattan_figure
from tests.speed.tools import get_peak_gigabytes, run_in_subprocess

HEADER = "CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N TEST BETA SE CHISQ LOG10P EXTRA"


def run_benchmarks(dense_epoch_seconds, variant_count=10_000_000):
    with TemporaryDirectory() as directory:
        path = Path(directory, "out.regenie")
        _write_results(path, variant_count // 22)
        seconds, gigabytes = run_in_subprocess(_read_and_plot, path)
    yield "GWAS of 10 million variants, read and plotted: DE", seconds / dense_epoch_seconds, None
    yield "GWAS of 10 million variants, read and plotted: GB", gigabytes, 4


def _write_results(path, variants_per_chromosome):
    rng = np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    with path.open("wb") as file:
        file.write(f"{HEADER}\n".encode())
        for chromosome in range(1, 23):
            position = np.arange(variants_per_chromosome) * 300
            numbers = rng.random((5, variants_per_chromosome))
            names = pc.binary_join_element_wise(f"{chromosome}", position.astype(str), ":")
            frequency, beta, se, chisq, log10p = np.round([*numbers[:4], -np.log10(numbers[4])], 6)
            cells = [chromosome, position, names, "G", "A", frequency, 400_000, "ADD"]
            cells += [beta, se, chisq, log10p, "NA"]
            columns = [
                pa.repeat(cell, variants_per_chromosome) if isinstance(cell, str | int) else cell
                for cell in cells
            ]
            pyarrow.csv.write_csv(pa.table(columns, names=HEADER.split()), file, options)


def _read_and_plot(path):
    start = process_time()
    results = read_results(path, min_maf=0.01)
    lead_variants(results)
    qq_points(results)
    manhattan_figure(manhattan_points(results)).savefig(path.with_suffix(".png"), dpi=200)
    return process_time() - start, get_peak_gigabytes()
