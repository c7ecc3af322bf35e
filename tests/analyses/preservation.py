"""`python -m tests.analyses.preservation`: the table of preservation in docs/analyses.md."""

import argparse

from riskbench.analyses.cohort_comparison import two_cohorts
from riskbench.analyses.names import Names
from riskbench.cohorts.paper_simulation import paper_simulation
from riskbench.cohorts.simulated import simulate
from riskbench.deployment import fit
from riskbench.models.aladynoulli import Aladynoulli

SIMULATORS = {"paper_simulation": paper_simulation, "simulated": simulate}
SIZES = {"paper_simulation": [10_000], "simulated": [10_000, 40_000, 100_000, 160_000]}
SEEDS = ((0, 1), (2, 3), (4, 5))


def fit_signatures(cohort):
    model = Aladynoulli(direct_effects=False, recalibrate=False)
    fit(model, cohort)
    return model.signatures(), Names.of(model.signatures(), cohort)


def compare_cohorts(simulator, person_count, seeds):
    first, second = (
        fit_signatures(SIMULATORS[simulator](person_count, seed=seed)) for seed in seeds
    )
    return two_cohorts(first[0], second[0], first[1], second[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, nargs="+", help="only these sizes")
    requested_sizes = parser.parse_args().people
    for simulator, sizes in SIZES.items():
        for people in (size for size in sizes if not requested_sizes or size in requested_sizes):
            comparisons = [compare_cohorts(simulator, people, seeds) for seeds in SEEDS]
            cells = [f"{comparison.median:.3f}" for comparison in comparisons] + [
                f"{comparisons[0].null_median:.2f}"
            ]
            print(f"| `{simulator}` | {people:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
