import pytest
import torch

from offnominal.models.errors import CorruptDataError
from offnominal.models.weights import export_weights, import_weights


def test_exported_weights_are_imported_in_place():
    source = torch.nn.Linear(3, 2)
    arrays = export_weights({"layer": source, "offset": torch.ones(2)}, "net")
    assert list(arrays) == ["net.layer.weight", "net.layer.bias", "net.offset"]
    target = torch.nn.Linear(3, 2)
    offset = torch.zeros(2)
    import_weights({"layer": target, "offset": offset}, "net", arrays)
    torch.testing.assert_close(target.state_dict(), source.state_dict())
    assert offset.tolist() == [1, 1]


def test_array_of_another_shape_is_rejected():
    arrays = export_weights({"offset": torch.ones(1)}, "net")
    with pytest.raises(CorruptDataError, match=r"'net.offset' has shape \(1,\); expected \(2,\)"):
        import_weights({"offset": torch.zeros(2)}, "net", arrays)
