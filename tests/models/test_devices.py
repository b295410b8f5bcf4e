"""Moving a module. The meta device stands in for a GPU: it too refuses to mix with the CPU's tensors."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from tss_ray.models.devices import copy_to, move

META = torch.device("meta")


class Loose(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.alone, self.listed, self.named = torch.ones(3), [torch.ones(3), 2], {"std": torch.ones(3)}
        self.paired, self.notes = (torch.ones(3), torch.ones(3)), []

    def forward(self, values):
        return super().forward(values) + self.alone + self.listed[0] + self.named["std"] + self.paired[1]


def pruned(layer):
    return prune.identity(layer, "weight")


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("wrap", [nn.Sequential, nn.utils.weight_norm, nn.utils.spectral_norm, pruned])
def test_a_copy_runs_on_the_other_device_and_the_original_stays(wrap):
    module, values = wrap(Loose()).eval(), torch.ones(2, 3)
    before = module(values)
    assert copy_to(module, META)(values.to(META)).is_meta
    assert torch.equal(module(values), before)
    assert torch.equal(copy_to(module, torch.device("cpu"))(values), before)


def test_a_list_with_nothing_to_move_is_still_the_one_that_hooks_write_to():
    module = Loose()
    notes = module.notes
    move(module, META)
    assert module.notes is notes
