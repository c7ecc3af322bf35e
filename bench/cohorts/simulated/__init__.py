"""A simulated cohort that resembles UK Biobank, with known risks (`docs/simulators.md`)."""

from riskbench.cohorts.simulated.cohort import Population, lives_behind, reference_sample, simulate
from riskbench.cohorts.simulated.trajectories import Lives
from riskbench.cohorts.simulated.truth import true_risks

__all__ = ["Lives", "Population", "lives_behind", "reference_sample", "simulate", "true_risks"]
