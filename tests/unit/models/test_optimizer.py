from copy import deepcopy

import torch

from offnominal.models.compute import fork_seeded_rng
from offnominal.models.optimizer import train_with_adam


def test_training_matches_torch_adam_with_linear_decay():
    step_count = 20
    with fork_seeded_rng(0):
        network = torch.nn.Linear(3, 2)
        rows = torch.randn(8, 3)
    reference = deepcopy(network)

    train_with_adam(network, lambda: network(rows).square().mean(), step_count, 0.05, lambda: None)

    optimizer = torch.optim.Adam(reference.parameters(), lr=0.05)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=1, end_factor=0, total_iters=step_count)
    for _ in range(step_count):
        optimizer.zero_grad()
        reference(rows).square().mean().backward()
        optimizer.step()
        scheduler.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())
