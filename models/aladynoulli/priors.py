"""The default estimator's priors, on the log-odds scale. All are Gaussian, except that of Γ."""

import numpy as np
from torch import Tensor

from riskbench import Floats

PSI_MEAN, PSI_HEALTHY_MEAN, PSI_SD = -1.5, -3.5, 1.0
PHI_SHAPE_SD, MU_SD, SEX_SD = 0.15, 1.0, 0.5
# The SD of φ's age curves is learned, from PHI_SHAPE_SD up to this. A larger one makes ψ noisy.
MAX_PHI_SHAPE_SD = 0.5
HEALTHY_PRIOR_THETA, R_SD = 0.6, 1.0
LOG_AMPLITUDE_SD = 0.7
# Student's t, since most covariate effects on a signature are near zero and a few are large.
GAMMA_SCALE, GAMMA_DEGREES_OF_FREEDOM = 0.02, 2
# Leading eigenvectors of each kernel. Three hold 95% of λ's variance.
BASIS_TERM_COUNT = 3


def compute_prior_theta(signature_count: int) -> Floats:
    """Return θ at the prior mean of λ, for `signature_count` signatures then the healthy one."""
    return np.append(
        np.full(signature_count, (1 - HEALTHY_PRIOR_THETA) / signature_count), HEALTHY_PRIOR_THETA
    )


def with_intercept(basis: Floats) -> Floats:
    """Return `basis` (terms, bands) with a row of ones prepended."""
    return np.vstack([np.ones(basis.shape[1]), basis])


def compute_gaussian_penalty(deviation: Tensor, sd: float) -> Tensor:
    """Return Σ deviation² / (2 sd²): the negative log density, up to a constant."""
    return deviation.square().sum() / (2 * sd**2)
