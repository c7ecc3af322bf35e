"""ALADYNOULLI as dense autograd over people x diseases x ages, transcribed from the equations.

In float64 it is the oracle for the sparse losses and gradients. In float32 it is the speed
baseline. It shares no code with the models.
"""

import torch


def compute_years_at_risk(start, stop, edges):
    """Return the length of (start, stop] within each age interval, on a new last axis."""
    overlap = torch.minimum(stop[..., None], edges[1:]) - torch.maximum(
        start[..., None], edges[:-1]
    )
    return overlap.clamp(min=0)


def compute_exposure_and_events(start, stop, onset, edges):
    """Return e and δ, shape (people, diseases, ages). `onset` is inf if never diagnosed."""
    exposure = compute_years_at_risk(start, torch.minimum(onset, stop), edges)
    incident = (onset > start) & (onset <= stop)
    in_interval = (onset[..., None] > edges[:-1]) & (onset[..., None] <= edges[1:])
    return exposure, (in_interval & incident[..., None]).to(exposure.dtype)


def compute_dense_hazard(lam, phi, kappa):
    """Return π, from λ (people, signatures, ages) and φ (signatures, diseases, ages)."""
    return kappa * torch.einsum("nkt,kdt->ndt", lam.softmax(1), phi.sigmoid())


def compute_gp_precision(age_count, length_scale):
    """Return the inverse RBF kernel matrix, with jitter, over `age_count` consecutive ages."""
    t = torch.arange(age_count, dtype=torch.float64)
    kernel = torch.exp(-((t[:, None] - t) ** 2) / (2 * length_scale**2)) + 1e-6 * torch.eye(
        age_count, dtype=torch.float64
    )
    return torch.linalg.inv(kernel)


def compute_gp_penalty(x, length_scale):
    """Return the Gaussian-process penalty ½ xᵀK⁻¹x along the last axis, summed."""
    return 0.5 * ((x @ compute_gp_precision(x.shape[-1], length_scale).to(x)) * x).sum()


def compute_paper_loss(
    lam, phi, psi, gamma, kappa, *, mu, r, g, exposure, events, weight, prior_weight=1e-4
):
    """NLL/N + 1e-4 (GP_λ/N + GP_φ/D). The last signature is the healthy one, which has no Γ."""
    person_count, disease_count, age_count = exposure.shape
    pi = compute_dense_hazard(lam, phi, kappa).clamp(1e-6, 1 - 1e-6)
    nll = -(weight * (exposure * torch.log(1 - pi) + events * torch.log(pi)).sum((1, 2))).sum()
    effect = torch.cat([g @ gamma, g.new_zeros(person_count, 1)], dim=1)
    gp_lambda = compute_gp_penalty(lam - r - effect[:, :, None], age_count / 4)
    gp_phi = compute_gp_penalty(phi - mu - psi[:, :, None], age_count / 3)
    return nll / person_count + prior_weight * (gp_lambda / person_count + gp_phi / disease_count)


def compute_rate_nll(pi, exposure, events):
    """Return each person's Poisson negative log-likelihood, with π as a rate."""
    return (exposure * pi - events * torch.log(pi.clamp(min=1e-300))).sum((1, 2))
