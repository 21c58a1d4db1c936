"""Conversion between a network's weights and the named arrays that are stored."""

from collections.abc import Mapping

import torch

from offnominal.models.arrays import Array
from offnominal.models.errors import CorruptDataError

StoredLayers = Mapping[str, torch.nn.Module | torch.Tensor]
"""Layers and tensors by stored name. A layer, such as `Linear` or `Conv2d`, is stored as `.weight` and `.bias`."""


def export_weights(layers: StoredLayers, prefix: str) -> dict[str, Array]:
    """Return the tensors of `layers`, under keys that start with `prefix` and a dot."""
    return {key: tensor.cpu().numpy() for key, tensor in _collect_tensors(layers, prefix).items()}


def import_weights(layers: StoredLayers, prefix: str, arrays: Mapping[str, Array]) -> None:
    """Copy `arrays`, as `export_weights` returned them for `prefix`, into `layers`.

    Raises:
        CorruptDataError: An array does not have the shape of its tensor.
    """
    for key, tensor in _collect_tensors(layers, prefix).items():
        array = arrays[key]
        if array.shape != tensor.shape:
            raise CorruptDataError(f"stored array {key!r} has shape {array.shape}; expected {tuple(tensor.shape)}")
        tensor.copy_(torch.from_numpy(array))


def _collect_tensors(layers: StoredLayers, prefix: str) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, layer in layers.items():
        if isinstance(layer, torch.Tensor):
            tensors[f"{prefix}.{name}"] = layer.detach()
        else:
            tensors[f"{prefix}.{name}.weight"] = layer.get_parameter("weight").detach()
            tensors[f"{prefix}.{name}.bias"] = layer.get_parameter("bias").detach()
    return tensors
