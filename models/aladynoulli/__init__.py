"""ALADYNOULLI (Urbut et al.): a Bayesian multi-disease hazard model, with two estimators.

For person i, disease d, signature k and age band t, with covariates g:

    π_idt = Σ_k θ_ikt H_kdt,    H_kdt = κ sigmoid(φ_kdt),    θ_ikt = softmax_k(λ_ikt)
    λ_ik· ~ GP(r_k + Γ_k·g_i),    φ_kd· ~ GP(μ_d + ψ_kd)

`Aladynoulli` integrates λ out by variational inference. `AladynoulliPaper` is the published MAP
estimator. Docstrings in this package name tensor axes as follows:

- bands: the age bands of the grid. `ages` are bands of one year.
- span: the contiguous slice of bands that a computation covers.
- people: the people of a tile, which is a same-sex group processed as one unit.
- signatures: the disease signatures and, last, the healthy signature.
- rows: the event types of a hazard table (diseases, diseases then death, or endpoints).
- causes: the endpoints and, last, death.
- terms: the basis functions of age.
- sexes: female, then male.
"""

from riskbench.models.aladynoulli.default import Aladynoulli
from riskbench.models.aladynoulli.paper import AladynoulliPaper

__all__ = ["Aladynoulli", "AladynoulliPaper"]
