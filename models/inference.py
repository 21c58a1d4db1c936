"""Inference whose results do not depend on the batch size."""

from collections.abc import Callable

import torch

from offnominal.models.arrays import Array, split_into_tiles


def apply_in_tiles(
    network: Callable[[torch.Tensor], torch.Tensor], rows: Array, device: torch.device, tile_rows: int = 256
) -> Array:
    """Return the output of `network` for `rows`, bit for bit the same however the rows are batched.

    Args:
        network: A function of a batch that treats each row independently.
        rows: Its input, of shape `(n, ...)`.
        device: The device of the network's weights.
        tile_rows: The batch size of every call of `network`; see `split_into_tiles`.
    """
    with torch.inference_mode():
        tiles = torch.from_numpy(split_into_tiles(rows, tile_rows)).to(device)
        outputs = torch.cat([network(tile) for tile in tiles])
        return outputs[: len(rows)].cpu().numpy()
