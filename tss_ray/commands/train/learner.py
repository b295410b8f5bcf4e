"""One step of gradient descent, and the state that the next step needs."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from tss_ray.commands.train.augmentation import Augmentation
from tss_ray.commands.train.batches import NO_LABEL, Batch
from tss_ray.config.train_section import TrainSpec
from tss_ray.errors import InputError, one_line
from tss_ray.models.denoiser import SmallDenoiser
from tss_ray.models.devices import move
from tss_ray.models.network import Network, PixelsToLogits
from tss_ray.models.seeding import fixed_seeds

_PIXEL_WEIGHT = 20  # of a denoiser's mean squared error, beside the cross-entropy
_USUAL_RATES = {"adamw": 1e-3, "sgd": 1e-2}


class Diverged(InputError):
    """The loss or the weights are no longer numbers."""


def noisy_loss(logits: torch.Tensor, labels: torch.Tensor, consistency: float, entropy: float) -> torch.Tensor:
    """For logits [copies, N, classes]: cross-entropy + λ·KL(mean ‖ each) + η·H(mean), after Jeong and Shin (2020)."""
    each = logits.log_softmax(dim=2)
    loss = functional.nll_loss(each.flatten(0, 1), labels.repeat(len(each)))
    if not consistency:
        return loss
    each = each.clamp(min=-1e4)  # a class that is masked with −inf would give 0 × ∞
    mean = each.logsumexp(dim=0) - math.log(len(each))
    divergence = (mean.exp() * (mean - each)).sum(dim=2).mean()
    return loss + consistency * divergence - entropy * (mean.exp() * mean).sum(dim=1).mean()


def learning_rate(settings: TrainSpec, step: int, steps_an_epoch: int) -> float:
    rate = settings.learning_rate or _USUAL_RATES[settings.optimizer]
    warmup, steps = round(settings.warmup_epochs * steps_an_epoch), settings.epochs * steps_an_epoch
    if step < warmup:
        return rate * (step + 1) / warmup
    if settings.schedule == "cosine":
        return rate * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    if settings.schedule == "step":
        return rate * settings.step_factor ** (step // steps_an_epoch // settings.step_epochs)
    return rate


def cpu_has_bfloat16() -> bool:
    """In hardware. Emulated, it is slower than float32."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


class Learner:
    def __init__(self, network: Network, settings: TrainSpec, augmentation: Augmentation, device: torch.device) -> None:
        self._settings, self._augmentation, self._device = settings, augmentation, device
        self._model = self._to_train(network).train()
        move(self._model, device)
        self._layout = torch.channels_last if settings.channels_last else torch.contiguous_format
        if settings.channels_last:
            for layer in self._model.modules():
                if isinstance(layer, torch.nn.Conv2d):  # with one channel, the input cannot carry the layout
                    layer.to(memory_format=self._layout)
        weights = [each for each in self._model.parameters() if each.requires_grad]
        if not weights:
            raise InputError("the model has no weights that can be trained: it has none, or all are frozen")
        self._optimizer: torch.optim.Optimizer
        if settings.optimizer == "sgd":
            self._optimizer = torch.optim.SGD(weights, momentum=settings.momentum, weight_decay=settings.weight_decay)
        else:
            betas = (settings.momentum, 0.999)
            self._optimizer = torch.optim.AdamW(weights, betas=betas, weight_decay=settings.weight_decay)
        on_cuda = device.type == "cuda"
        self._mixed = settings.mixed_precision and (on_cuda or (device.type == "cpu" and cpu_has_bfloat16()))
        narrow = self._mixed and on_cuda and torch.cuda.get_device_capability(device)[0] < 8  # before bfloat16
        self._half = torch.float16 if narrow else torch.bfloat16
        self._scaler = torch.amp.GradScaler("cuda", enabled=narrow)

    def step(self, batch: Batch, number: int, rate: float) -> tuple[float, float]:
        """Returns the loss and the accuracy on the augmented batch. All chance comes from the seed and `number`."""
        seeds = np.random.SeedSequence([self._settings.seed, 1, number])
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        try:
            images = batch.images.to(self._device)
            labels = self._labels(images, batch.labels.to(self._device))
            attacked, inputs = self._augmentation.before_and_after_noise(images, seeds)
            with torch.enable_grad():
                with (
                    fixed_seeds(int(seeds.generate_state(1)[0]), self._device),
                    torch.autocast(self._device.type, self._half, enabled=self._mixed),
                ):
                    logits, penalty = self._forward(inputs.contiguous(memory_format=self._layout), attacked)
                logits = logits.float().unflatten(0, (self._augmentation.copies, -1))
                loss = noisy_loss(logits, labels, self._settings.consistency, self._settings.entropy) + penalty
                self._optimizer.zero_grad()
                self._scaler.scale(loss).backward()
            if not math.isfinite(value := loss.item()):
                raise Diverged(f"the loss is {value}")
            self._scaler.step(self._optimizer)
            self._scaler.update()
        except InputError:
            raise
        except torch.OutOfMemoryError as error:
            raise InputError(f"train.batch_size: a batch does not fit in the memory of {self._device}") from error
        except Exception as error:
            raise InputError(
                f"the model failed in training, on {len(batch.labels)} image(s): {one_line(error)}"
            ) from error
        return value, (logits.argmax(dim=2) == labels).float().mean().item()

    @property
    def trained(self) -> torch.nn.Module:
        return self._model.network

    def _to_train(self, network: Network) -> PixelsToLogits:
        return network.as_pixels_to_logits()

    def _labels(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return labels

    def _forward(self, inputs: torch.Tensor, attacked: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | float]:
        """The logits, and what is added to their loss."""
        return self._model(inputs), 0.0

    def check_finite(self) -> None:
        if not all(bool(each.isfinite().all()) for each in self._model.parameters()):
            raise Diverged("the weights hold NaN or infinite values")

    def state(self) -> dict[str, Any]:
        parts = {"weights": self._model.network, "optimizer": self._optimizer, "scaler": self._scaler}
        return {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]

    def restore(self, state: dict[str, Any]) -> None:
        self._model.network.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # empty when it was saved on another kind of device
            self._scaler.load_state_dict(state["scaler"])


class DenoiserLearner(Learner):
    """Through the frozen model, after Salman et al. (2020). Where that gives no gradient, the pixels' error remains."""

    def _to_train(self, network: Network) -> PixelsToLogits:
        self._frozen = super()._to_train(network).float().eval().requires_grad_(False)
        move(self._frozen, self._device)
        with fixed_seeds(self._settings.seed):
            return PixelsToLogits(SmallDenoiser(network.form.channels or 3), (0.0,), (1.0,))

    def _labels(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """An image without a label gets the model's own answer."""
        if not (labels == NO_LABEL).any():
            return labels
        with torch.no_grad():
            return labels.where(labels != NO_LABEL, self._frozen(images.clone()).argmax(dim=1))

    def _forward(self, inputs: torch.Tensor, attacked: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | float]:
        cleaned = self._model(inputs).float()
        error = functional.mse_loss(cleaned, attacked)
        return self._frozen(cleaned.clone(memory_format=torch.contiguous_format)), _PIXEL_WEIGHT * error
