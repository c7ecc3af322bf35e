"""Inverse probability of participation weights, from a sample of the source population."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from riskbench.cohorts.auxiliary_files import read_reference
from riskbench.cohorts.simulated import reference_sample
from riskbench.core.arrays import Bools, Floats
from riskbench.core.errors import UserError
from riskbench.core.validation import validate_choice, validate_list, validate_number
from riskbench.data.cohort import Cohort
from riskbench.data.covariates import Covariates
from riskbench.design.weights import BALANCE_COLUMNS, Weights, WeightUse
from riskbench.io.table import DecimalMark, ParseOptions

MIN_SAMPLE_SIZE = 50
TRIM_PERCENTILES = (1, 99)
# A larger standardised mean difference indicates a unit or coding error, which weights cannot fix.
MAX_STANDARDIZED_DIFFERENCE = 2
SIMULATED_VARIABLES = ("recruitment_age", "sex", "smoker", "sdi_decile", "bmi", "ancestry")


@dataclass(frozen=True, eq=False)
class Participation:
    """Weights from a lasso logistic model of being in the cohort rather than in `reference`.

    The model's odds o give the probability of participation, p = `rate` · o · n_reference / n, and
    the weight `rate` / p. Weights are trimmed at the 1st and 99th percentiles and scaled to sum to
    n.

    Attributes:
        reference: An unweighted sample of the source population, as a table or a file. The
            `simulated` cohort has a default for this and for `variables`.
        variables: The predictors: columns of both the people table and `reference`.
        rate: The fraction of the source population that participates.
        use: Whether the weights apply to fitting, scoring or both.
        decimal: The decimal mark of the `reference` file. None detects it.
    """

    reference: str | Path | pd.DataFrame | None = None
    variables: Sequence[str] | None = None
    rate: float = 0.0434
    use: WeightUse = "both"
    decimal: DecimalMark | None = None

    def __post_init__(self) -> None:
        validate_choice("use", self.use, get_args(WeightUse))
        validate_number("rate", self.rate, 1e-9, 1)
        if self.variables is not None:
            validate_list("variables", self.variables, str, allow_empty=False)

    def __call__(self, cohort: Cohort, seed: int) -> Weights:
        """Estimate the weights of `cohort`; `seed` fixes the cross-validation of the penalty.

        Raises:
            UserError: If `reference` is absent, too small, or on another scale than the cohort.
        """
        participants, reference_people, hashes = self._load_samples(cohort)
        pooled = pd.concat([participants, reference_people], ignore_index=True)
        terms = Covariates.learn(pooled, list(pooled.columns))
        if not terms.terms:
            raise UserError(
                f"Every column of weights.variables={list(pooled.columns)} is constant."
            )
        balance = _compute_balance(
            terms, participants, reference_people, np.ones(len(participants))
        )
        for term, source_mean, cohort_mean, difference in balance[
            ["term", "source", "unweighted", "smd_unweighted"]
        ].to_numpy():
            if not abs(difference) <= MAX_STANDARDIZED_DIFFERENCE:
                raise UserError(
                    f"weights.variables: the mean of {term} is {cohort_mean:.3g} in the cohort "
                    f"and {source_mean:.3g} in weights.reference, which weighting cannot balance. "
                    "Check that both use the same unit and coding."
                )
        design_matrix, is_participant = terms(pooled), np.arange(len(pooled)) < len(participants)
        odds = np.exp(_estimate_log_odds(design_matrix, is_participant, seed)[is_participant])
        probability = np.minimum(self.rate * odds * len(reference_people) / len(participants), 1)
        weight = self.rate / probability
        weight = np.clip(weight, *np.percentile(weight, TRIM_PERCENTILES))
        weight /= weight.mean()
        return Weights(
            weight,
            self.use,
            _compute_balance(terms, participants, reference_people, weight),
            hashes,
        )

    def _load_samples(self, cohort: Cohort) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, str]]:
        """Return the variables of the cohort and of the reference, and the reference's file
        hash.
        """
        reference, variables = self.reference, self.variables
        if reference is None and cohort.source.simulated and cohort.source.name == "simulated":
            reference = reference_sample(seed=int(cohort.source.settings["seed"]) + 1)
            variables = variables or SIMULATED_VARIABLES
        if reference is None or variables is None:
            raise UserError(
                "weights=participation needs weights.reference, a table of people sampled from the "
                "source population, and weights.variables=[...], the columns it shares with people."
            )
        columns = [cohort.get_design_column(name, "weights.variables") for name in variables]
        participants = pd.DataFrame({column.name: column for column in columns})
        reference_people, hashes = read_reference(
            reference, participants, ParseOptions(None, self.decimal, "weights")
        )
        if min(len(participants), len(reference_people)) < MIN_SAMPLE_SIZE:
            raise UserError(
                f"weights=participation needs {MIN_SAMPLE_SIZE} people or more in the cohort and "
                f"in weights.reference, which have {len(participants):,} and "
                f"{len(reference_people):,}."
            )
        return participants, reference_people, hashes


def _estimate_log_odds(design_matrix: Floats, is_participant: Bools, seed: int) -> Floats:
    """Return log-odds from a lasso tuned by cross-validated log loss, without class weights."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    # liblinear penalises the intercept too, unless its column is large.
    lasso = LogisticRegression(
        l1_ratio=1, solver="liblinear", intercept_scaling=100, tol=1e-6, random_state=seed
    )
    minority_count = min(is_participant.sum(), len(design_matrix) - is_participant.sum())
    search = GridSearchCV(
        lasso,
        {"C": np.logspace(0, 4, 7) / minority_count},
        scoring="neg_log_loss",
        cv=StratifiedKFold(5, shuffle=True, random_state=seed),
    )
    return np.asarray(search.fit(design_matrix, is_participant).decision_function(design_matrix))


def _compute_balance(
    terms: Covariates, participants: pd.DataFrame, reference_people: pd.DataFrame, weight: Floats
) -> pd.DataFrame:
    """Return each term's means over non-missing values, and their standardised differences."""
    cohort_values, reference_values = (
        np.ma.masked_invalid(terms.encode_unscaled(people))
        for people in (participants, reference_people)
    )
    source_mean = reference_values.mean(0)
    means = [np.ma.average(cohort_values, 0, weights) for weights in (None, weight)]
    pooled_sd = np.ma.sqrt((cohort_values.var(0) + reference_values.var(0)) / 2)
    columns = [source_mean, *means, *((mean - source_mean) / pooled_sd for mean in means)]
    values = [terms.names, *(np.ma.filled(column, np.nan) for column in columns)]
    return pd.DataFrame(dict(zip(BALANCE_COLUMNS, values, strict=True)))
