"""The training loop that all networks share.

It calls torch's functional Adam. The first use of the class `torch.optim.Adam` imports torch's compiler, which
takes 1.2 s of CPU in every process that trains, against 1 ms here (torch 2.16, AMD EPYC).
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.adam import adam

# The defaults of `torch.optim.Adam`, with its fused kernel.
ADAM_OPTIONS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


def train_with_adam(
    network: torch.nn.Module,
    compute_loss: Callable[[], torch.Tensor],
    step_count: int,
    learning_rate: float,
    on_step: Callable[[], None],
) -> None:
    """Minimize a loss with Adam and a learning rate that decays linearly to 0.

    Args:
        network: Its parameters that require gradients are updated in place.
        compute_loss: Samples a mini-batch and returns its scalar loss.
        step_count: The number of updates.
        learning_rate: The learning rate of the first update.
        on_step: Called after each update.
    """
    weights: list[torch.Tensor] = [weight for weight in network.parameters() if weight.requires_grad]
    first_moments = [torch.zeros_like(weight) for weight in weights]
    second_moments = [torch.zeros_like(weight) for weight in weights]
    step_counters = [weight.new_zeros(()) for weight in weights]
    for step in range(step_count):
        gradients = torch.autograd.grad(compute_loss(), weights, materialize_grads=True)
        with torch.no_grad():
            adam(
                params=weights,
                grads=[gradient.contiguous() for gradient in gradients],
                exp_avgs=first_moments,
                exp_avg_sqs=second_moments,
                max_exp_avg_sqs=[],
                state_steps=step_counters,
                lr=learning_rate * (1 - step / step_count),
                **ADAM_OPTIONS,
            )
        on_step()
