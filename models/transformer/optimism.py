"""The influence of each training person's own outcomes on their predicted hazards.

Recalibrating on in-sample predictions would undo the priors' shrinkage. A one-step approximation
to leave-one-out removes most of that optimism: a person's residual times their leverage.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskbench import Floats
from riskbench.models.torch_tools.tensors import as_tensor
from riskbench.models.transformer.batches import Shard
from riskbench.models.transformer.likelihood import INTERVAL_WEIGHTS, Likelihood
from riskbench.models.transformer.network import Network

#: The prior precision of a cause's whole output embedding, including that of its codes.
OUTPUT_PRECISION = 50.0
# No follow-up is this long, so recruitment is the only landmark.
RECRUITMENT_ONLY_STRIDE = 1000


@torch.no_grad()
def estimate_optimism(
    network: Network,
    shards: Sequence[Shard],
    direct_variance: Tensor,
    case_counts: Floats,
    regularization: float,
) -> pd.DataFrame:
    """Return the optimism of the log hazards, with a row per person's id and a column per cause.

    Args:
        network: The fitted network.
        shards: Its training people. Those who are not observed at recruitment get no row.
        direct_variance: The posterior variances of the direct effects.
        case_counts: The weighted training cases, shape (causes,).
        regularization: The fit's factor on the prior precisions.
    """
    device = network.log_rates.device
    likelihood, weights = Likelihood(device), as_tensor(np.array(INTERVAL_WEIGHTS), device)
    ids, states, residuals, leverages = [], [], [], []
    for shard in shards:
        for batch in shard.iter_batches(RECRUITMENT_ONLY_STRIDE, 0, device):
            encoding = network(batch.inputs)
            causes = likelihood.evaluate_causes(network, batch, encoding)
            ids.append(shard.cohort.people["id"].iloc[batch.person])
            states.append(encoding.persistent)
            residuals.append((1 / weights) @ (causes.observed - causes.expected))
            leverages.append(network.direct.compute_leverage(batch.inputs, direct_variance))
    if not ids:
        return pd.DataFrame(np.empty((0, len(case_counts))))
    # The information on an output embedding is about its cases times the states' covariance.
    state = torch.cat(states).cpu().numpy().astype(float)
    state -= state.mean(0)
    variances, axes = np.linalg.eigh(state.T @ state / len(state))
    precision = np.outer(variances.clip(0), case_counts) + OUTPUT_PRECISION * regularization
    leverage = np.square(state @ axes) @ (1 / precision) + torch.cat(leverages).cpu().numpy()
    return pd.DataFrame(leverage * torch.cat(residuals).cpu().numpy(), index=pd.concat(ids))
