"""Moving a module. The meta device stands in for a GPU: it too refuses to mix with the CPU's tensors."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import tss_ray as tss
from tss_ray.cli import doctor
from tss_ray.models.classifier import Classifier
from tss_ray.models.devices import choose_device, copy_to, move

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


def test_a_device_without_float64_is_left_for_the_cpu_or_refused(monkeypatch):
    def empty(*shape, **options):
        made = usual(*shape, **options)
        if made.is_meta and made.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return made

    usual, cpu = torch.empty, torch.device("cpu")
    monkeypatch.setattr(torch, "empty", empty)
    assert choose_device(None, model_device=META) == choose_device(META, model_device=META) == cpu
    with pytest.raises(tss.InputError, match="device: meta has no float64"):
        choose_device("meta", model_device=cpu)


class Greedy(nn.Module):
    def forward(self, images):
        room = torch.empty([1 << 60 if len(images) > 20 else 1], dtype=torch.uint8)
        return images.flatten(1) * len(room)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_running_out_of_memory_halves_the_batch():
    inputs = torch.arange(200.0).view(100, 1, 1, 2)
    classifier = Classifier(torch.jit.script(Greedy()), "cpu", 64)
    assert torch.equal(classifier.logits(inputs), inputs.flatten(1)) and classifier.batch_size == 16


def test_so_does_the_plain_error_that_torchscript_makes_of_a_full_gpu():
    class Scripted(nn.Flatten):
        def forward(self, images):
            if len(images) > 20:
                raise RuntimeError(
                    "The following operation failed in the TorchScript interpreter.\nCUDA out of memory."
                )
            return super().forward(images)

    classifier = Classifier(Scripted(), "cpu", 64)
    assert len(classifier.logits(torch.ones(100, 1, 1, 2))) == 100 and classifier.batch_size == 16


def test_the_doctor_names_a_driver_that_is_too_old(monkeypatch, capsys):
    def too_old(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_name", too_old)
    monkeypatch.setattr(doctor, "_check_kernels", lambda _: [])  # the kernels have a test of their own
    assert doctor.examine() == 1
    printed = " ".join("".join(capsys.readouterr()).split())
    assert "FAILED: 1 card(s) found" in printed and "needs a driver" in printed and "numba kernels" in printed
