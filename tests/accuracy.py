"""`make accuracy`: the tables of docs/accuracy.md, as Markdown."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from riskbench import Context, Metrics, Study, evaluate, protocols
from riskbench.analyses.recovery import recovery as measure_recovery
from riskbench.cohorts.nafld import read_nafld
from riskbench.cohorts.paper_simulation import FIRST_AGE, paper_simulation, paper_truth
from riskbench.cohorts.simulated import simulate
from riskbench.design.splits import ColumnSplit, KFold
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper
from riskbench.models.classifier import Classifier
from riskbench.models.cox import Cox, CoxHistory
from riskbench.models.transformer import Transformer
from riskbench.scoring.overview import build_overview
from tests.delphi import read_delphi_cohort

COHORTS = {
    "simulated": (simulate, KFold()),
    "nafld": (read_nafld, KFold()),
    "delphi": (lambda: read_delphi_cohort(Path(__file__).parents[2] / "shared"), ColumnSplit()),
}
MODELS = {
    "aladynoulli": Aladynoulli(),
    "aladynoulli, signatures only": Aladynoulli(direct_effects=False),
    "aladynoulli, 200 epochs": Aladynoulli(tolerance=0),
    "aladynoulli_paper": AladynoulliPaper(),
    "cox_history": CoxHistory(),
    "cox": Cox(),
    "classifier": Classifier(),
    "transformer": Transformer(),
}
METRICS = Metrics(full=("auc", "observed_risk", "mean_risk", "oe_ratio", "cal_slope"))
CALIBRATION_RANGES = {"oe_ratio": (0.9, 1.1), "cal_slope": (0.85, 1.15)}
MIN_EVENTS = 100


def is_calibrated(metrics):
    """Return whether the O/E and slope intervals overlap their ranges, by model, task and
    endpoint.
    """
    rows = metrics[metrics["metric"].isin(CALIBRATION_RANGES) & (metrics["events"] >= MIN_EVENTS)]
    low, high = np.array([CALIBRATION_RANGES[name] for name in rows["metric"]]).T
    overlaps_range = (rows["upper"] >= low) & (rows["lower"] <= high)
    return overlaps_range.groupby([rows["model"], rows["task"], rows["endpoint"]]).all()


def compare_models(name, models=MODELS):
    """Evaluate `models` on the cohort `name`."""
    load_cohort, split = COHORTS[name]
    models_by_name = {
        label.replace(", ", "+").replace(" ", "_"): model for label, model in models.items()
    }
    return evaluate(
        load_cohort(), models_by_name, Study(split=split, metrics=METRICS, device="cpu")
    )


def print_measurement_gains():
    """Print the gain in mean 5-year AUC on NAFLD from its repeated measurements."""
    study = Study([protocols.recruitment([5])], metrics=Metrics(full=["auc"]), device="cpu")
    for name, model_class in {"aladynoulli": Aladynoulli, "cox_history": CoxHistory}.items():
        models = {"with": model_class(measurements=["*"]), "without": model_class()}
        rows = evaluate(read_nafld(), models, study).comparisons.query("model == 'with'")
        gains = rows.set_index("endpoint")["value"]
        metabolic_gain = gains[["diabetes", "dyslipidemia", "htn"]].mean()
        print(f"| {name} | {gains.mean():+.3f} | {metabolic_gain:+.3f} |")


def print_comparison(name):
    results = compare_models(name)
    summary = build_overview(results.metrics, "auc").set_index("model")
    calibration_passes = is_calibrated(results.metrics)
    for label, model in zip(MODELS, summary.index.unique(), strict=True):
        aucs, ratios = summary.loc[model, ["mean", "oe_ratio"]].to_numpy().T
        cells = [*(f"{value:.3f}" for value in aucs), *(f"{value:.2f}" for value in ratios)]
        cells.append(f"{calibration_passes[model].sum()} of {len(calibration_passes[model])}")
        print(f"| {name} | {label} | {' | '.join(cells)} |")
    paired = results.comparisons.query(
        "model == 'aladynoulli' and reference == 'cox_history' and metric == 'auc'"
    )
    for task, rows in paired.dropna(subset="value").groupby("task", sort=False):
        losses = rows[rows["value"] < 0].sort_values("value")
        loss_labels = (
            f"{row.endpoint} {row.value:.3f}{'*' * (row.upper < 0)}" for row in losses.itertuples()
        )
        wins = f"{(rows['value'] > 0).sum()} of {len(rows)}"
        print(
            f"| {name} | {task} | {rows['value'].mean():+.4f} | {wins} | {', '.join(loss_labels)} |"
        )


def compute_recovery_ari(model, seed):
    """Fit `model` to the paper's simulation, and return the ARI of its disease clusters."""
    model.fit(paper_simulation(seed=seed), Context((), seed))
    measures = measure_recovery(model.signatures(), paper_truth(seed=seed))
    return measures.set_index("measure")["value"]["ari"]


def compute_oracle_ari(seed):
    """Return the ARI of clustering by the largest true φ, over each disease's diagnosis ages."""
    truth = paper_truth(seed=seed)
    events = paper_simulation(seed=seed).diagnoses.select(truth.codes)
    cases = np.full(truth.phi.shape[1:], 1e-9)
    np.add.at(cases, (events.kind, (events.age - FIRST_AGE).astype(int)), 1)
    return adjusted_rand_score(truth.cluster, np.einsum("kdt,dt->dk", truth.phi, cases).argmax(1))


def print_recovery():
    def compute_default_ari(seed):
        return compute_recovery_ari(Aladynoulli(direct_effects=False), seed)

    for label, compute_ari, seeds in [
        ("aladynoulli", compute_default_ari, range(10)),
        ("the true φ", compute_oracle_ari, range(10)),
        ("aladynoulli", compute_default_ari, range(50, 100)),
        ("the true φ", compute_oracle_ari, range(50, 100)),
        (
            "aladynoulli_paper",
            lambda seed: compute_recovery_ari(AladynoulliPaper(), seed),
            range(10),
        ),
    ]:
        scores = [compute_ari(seed) for seed in seeds]
        sem = np.std(scores, ddof=1) / np.sqrt(len(scores))
        print(
            f"| {label} | {seeds[0]} to {seeds[-1]} | {np.mean(scores):.3f} | {sem:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    printers = {name: partial(print_comparison, name) for name in COHORTS}
    printers |= {"measurements": print_measurement_gains, "clusters": print_recovery}
    parser.add_argument("--only", nargs="+", choices=list(printers), default=list(printers))
    for table_name in parser.parse_args().only:
        printers[table_name]()
