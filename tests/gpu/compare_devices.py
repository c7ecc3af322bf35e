"""Risks and times of the torch models, and of Fig. 5, on the CPU and on the GPU."""

import sys
from time import perf_counter

import numpy as np

from riskbench import Study, Window, evaluate
from riskbench.cohorts.simulated import simulate
from riskbench.models.aladynoulli import Aladynoulli, AladynoulliPaper
from riskbench.models.cox import Cox, CoxHistory
from riskbench.models.scores import Gail, Pce, Prevent
from riskbench.models.transformer import Transformer
from tests.toy_models import ALL_PROTOCOLS

DEVICES = ("cpu", "cuda")
WINDOWS = [Window(0, 1), Window(0, 10)]
PAPER_PERSON_COUNT = 10_000
MAX_MEAN_RISK_DIFFERENCE = 1e-3
MAX_MEAN_AUC_DIFFERENCE = 2e-3
# Rounding can move the transformer's stopping epoch, and so change its later minibatches.
MAX_MEAN_TRANSFORMER_DIFFERENCE = 2e-3


def build_fig5_models():
    """The models of conf/experiment/fig5.yaml."""
    return {
        "aladynoulli": Aladynoulli(),
        "cox": Cox(),
        "cox_pcs": Cox(covariates=["sex", "pc_*"]),
        "cox_history": CoxHistory(),
        "pce": Pce(),
        "prevent": Prevent(),
        "gail": Gail(),
    }


def compare_estimator(estimator_class, person_count, tolerance=MAX_MEAN_RISK_DIFFERENCE):
    """Print each device's times, and return whether their risks for new people agree."""
    train, history = simulate(person_count, 7), simulate(PAPER_PERSON_COUNT, 8).history()
    risks = {}
    for device in DEVICES:
        model, start = estimator_class(), perf_counter()
        model.fit(train, Study(device=device).build_context())
        fit_end = perf_counter()
        risks[device] = model.predict(history, WINDOWS)
        print(
            f"{estimator_class.__name__} on {device}: {fit_end - start:.2f} s to fit "
            f"{person_count:,} people, {perf_counter() - fit_end:.2f} s to predict {len(history):,}"
        )
    difference = np.abs(risks["cuda"] - risks["cpu"])
    print(f"  |GPU - CPU| risk: mean {np.nanmean(difference):.1e}, max {np.nanmax(difference):.1e}")
    same_missing = np.array_equal(np.isnan(risks["cuda"]), np.isnan(risks["cpu"]))
    return same_missing and np.nanmean(difference) <= tolerance


def compare_fig5(person_count):
    """Print each device's time to fit, predict and score, and return whether their AUCs agree."""
    cohort, aucs = simulate(person_count, 9), {}
    for device in DEVICES:
        start = perf_counter()
        results = evaluate(cohort, build_fig5_models(), Study(ALL_PROTOCOLS, device=device))
        print(f"fig5 on {device}: {perf_counter() - start:.0f} s for {person_count:,} people")
        aucs[device] = results.metrics.query("model == 'aladynoulli' and metric == 'auc'")["value"]
    difference = (aucs["cuda"] - aucs["cpu"]).abs()
    print(f"  |GPU - CPU| AUC: mean {difference.mean():.1e}, max {difference.max():.1e}")
    return difference.mean() <= MAX_MEAN_AUC_DIFFERENCE


def main(person_count):
    for device in DEVICES:  # Keep CUDA's start-up out of the times.
        Aladynoulli().fit(simulate(1000, diseases=20), Study(device=device).build_context())
    agreements = [
        compare_estimator(Aladynoulli, person_count),
        compare_estimator(AladynoulliPaper, PAPER_PERSON_COUNT),
        compare_estimator(Transformer, PAPER_PERSON_COUNT, MAX_MEAN_TRANSFORMER_DIFFERENCE),
        compare_fig5(person_count),
    ]
    return 0 if all(agreements) else "The devices disagree by more than the tolerance."


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
