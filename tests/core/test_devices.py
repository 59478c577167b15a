import pytest
import torch

from art_od.core.devices import sent


class Pinned(Exception):
    pass


@pytest.mark.parametrize("values", [torch.rand(1, 4, 5).expand(3, 4, 5), torch.rand(4, 5, 3).permute(2, 0, 1)])
def test_what_is_pinned_for_cuda_has_no_overlapping_strides(values, monkeypatch):
    def pin_memory(tensor):
        """As torch's own does it, but in ordinary memory."""
        raise Pinned(torch.empty_strided(tensor.shape, tensor.stride()).copy_(tensor))

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    with pytest.raises(Pinned) as pinned:
        sent(values, "cuda")
    assert torch.equal(pinned.value.args[0], values)
