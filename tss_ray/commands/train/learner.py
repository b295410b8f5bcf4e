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
_DEFAULT_RATES = {"adamw": 1e-3, "sgd": 1e-2}
_VALUES_AT_ONCE = 2**23  # of the frames that are augmented together


class Diverged(InputError):
    """The loss or the weights are no longer numbers."""


def noisy_loss(logits: torch.Tensor, labels: torch.Tensor, consistency: float, entropy: float) -> torch.Tensor:
    """Returns cross-entropy + λ·KL(mean ‖ copy) + η·H(mean), after Jeong and Shin (2020).

    The logits are [copies, N, classes], and the mean is of the copies' probabilities.
    """
    copies = len(logits)
    log_probabilities = logits.log_softmax(dim=2)
    loss = functional.nll_loss(log_probabilities.flatten(0, 1), labels.repeat(copies))
    if not consistency:
        return loss
    log_probabilities = log_probabilities.clamp(min=-1e4)  # a class that is masked with −inf would give 0 × ∞
    log_mean = log_probabilities.logsumexp(dim=0) - math.log(copies)
    divergence = (log_mean.exp() * (log_mean - log_probabilities)).sum(dim=2).mean()
    negative_entropy = (log_mean.exp() * log_mean).sum(dim=1).mean()
    return loss + consistency * divergence - entropy * negative_entropy


def learning_rate(settings: TrainSpec, step: int, steps_per_epoch: int) -> float:
    peak = settings.learning_rate or _DEFAULT_RATES[settings.optimizer]
    warmup_steps = round(settings.warmup_epochs * steps_per_epoch)
    steps = settings.epochs * steps_per_epoch
    if step < warmup_steps:
        return peak * (step + 1) / warmup_steps
    if settings.schedule == "cosine":
        return peak * (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2
    if settings.schedule == "step":
        epoch = step // steps_per_epoch
        return peak * settings.step_factor ** (epoch // settings.step_epochs)
    return peak


def cpu_has_bfloat16() -> bool:
    """Says whether this CPU has bfloat16 in hardware. Emulated, it is slower than float32."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def _optimizer_for(model: torch.nn.Module, settings: TrainSpec) -> torch.optim.Optimizer:
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not weights:
        raise InputError("the model has no weights that can be trained: it has none, or all are frozen")
    if settings.optimizer == "sgd":
        return torch.optim.SGD(weights, momentum=settings.momentum, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(weights, betas=(settings.momentum, 0.999), weight_decay=settings.weight_decay)


class Learner:
    """Trains a classifier, one batch at a time."""

    def __init__(self, network: Network, settings: TrainSpec, augmentation: Augmentation, device: torch.device) -> None:
        self._settings = settings
        self._augmentation = augmentation
        self._device = device
        self._model = self._trainable_model(network).train()
        move(self._model, device)
        self._memory_format = torch.channels_last if settings.channels_last else torch.contiguous_format
        if settings.channels_last:
            for layer in self._model.modules():
                if isinstance(layer, torch.nn.Conv2d):  # with one channel, the input cannot carry the format
                    layer.to(memory_format=self._memory_format)
        self._optimizer = _optimizer_for(self._model, settings)

        on_cuda = device.type == "cuda"
        self._autocast = settings.mixed_precision and (on_cuda or (device.type == "cpu" and cpu_has_bfloat16()))
        # GPUs before Ampere have no bfloat16, and float16 needs its loss scaled.
        uses_float16 = self._autocast and on_cuda and torch.cuda.get_device_capability(device)[0] < 8
        self._autocast_dtype = torch.float16 if uses_float16 else torch.bfloat16
        self._scaler = torch.amp.GradScaler("cuda", enabled=uses_float16)

    @property
    def trained(self) -> torch.nn.Module:
        return self._model.network

    def step(self, batch: Batch, number: int, rate: float) -> tuple[float, float]:
        """Returns the loss and the accuracy on the augmented batch. All randomness comes from the seed and `number`."""
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        try:
            return self._step(batch, np.random.SeedSequence([self._settings.seed, 1, number]))
        except InputError:
            raise
        except torch.OutOfMemoryError as error:
            raise InputError(f"train.batch_size: a batch does not fit in the memory of {self._device}") from error
        except Exception as error:
            raise InputError(
                f"the model failed in training, on {len(batch.labels)} image(s): {one_line(error)}"
            ) from error

    def check_finite(self) -> None:
        if not all(bool(parameter.isfinite().all()) for parameter in self._model.parameters()):
            raise Diverged("the weights hold NaN or infinite values")

    def state(self) -> dict[str, Any]:
        return {
            "weights": self._model.network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._model.network.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # empty when it was saved on another kind of device
            self._scaler.load_state_dict(state["scaler"])

    def _step(self, batch: Batch, seeds: np.random.SeedSequence) -> tuple[float, float]:
        labels, attacked, noisy = self._augmented(batch, seeds)
        with torch.enable_grad():
            with (
                fixed_seeds(int(seeds.generate_state(1)[0]), self._device),
                torch.autocast(self._device.type, self._autocast_dtype, enabled=self._autocast),
            ):
                logits, extra_loss = self._forward(noisy.contiguous(memory_format=self._memory_format), attacked)
            logits = logits.float().unflatten(0, (self._augmentation.copies, -1))
            loss = noisy_loss(logits, labels, self._settings.consistency, self._settings.entropy) + extra_loss
            self._optimizer.zero_grad()
            self._scaler.scale(loss).backward()
        loss_value = loss.item()
        if not math.isfinite(loss_value):
            raise Diverged(f"the loss is {loss_value}")
        self._scaler.step(self._optimizer)
        self._scaler.update()
        accuracy = (logits.argmax(dim=2) == labels).float().mean().item()
        return loss_value, accuracy

    def _augmented(
        self, batch: Batch, seeds: np.random.SeedSequence
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Returns the labels, and the copies before and after the noise.

        Images that are larger than the model's input, as a camera's frames are, are taken a few at a time.
        """
        shape = batch.stored[0].shape
        parts = [batch] if self._augmentation.input_shape(shape) == shape else batch.in_parts(_VALUES_AT_ONCE)
        labels, attacked, noisy = [], [], []
        for part in parts:
            images = part.images.to(self._device)
            labels.append(self._labels(images, part.labels.to(self._device)))
            before, after = self._augmentation.before_and_after_noise(images, seeds)
            attacked.append(before)
            noisy.append(after)
        return torch.cat(labels), self._joined(attacked), self._joined(noisy)

    def _joined(self, parts: list[torch.Tensor]) -> torch.Tensor:
        """Joins the parts of a batch, so that the first copies of all its images still come before the second."""
        if len(parts) == 1:
            return parts[0]
        by_copy = [part.unflatten(0, (self._augmentation.copies, -1)) for part in parts]
        return torch.cat(by_copy, dim=1).flatten(0, 1)

    def _trainable_model(self, network: Network) -> PixelsToLogits:
        return network.as_pixels_to_logits()

    def _labels(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return labels

    def _forward(self, noisy: torch.Tensor, attacked: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | float]:
        """Returns the logits, and a term to add to their loss."""
        return self._model(noisy), 0.0


class DenoiserLearner(Learner):
    """Trains a denoiser through the frozen classifier, after Salman et al. (2020).

    Where the classifier gives no gradient, the denoiser still learns from the pixels' error.
    """

    def _trainable_model(self, network: Network) -> PixelsToLogits:
        self._frozen = super()._trainable_model(network).float().eval().requires_grad_(False)
        move(self._frozen, self._device)
        with fixed_seeds(self._settings.seed):
            return PixelsToLogits(SmallDenoiser(network.form.channels or 3), (0.0,), (1.0,))

    def _labels(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Gives each image without a label the model's own answer."""
        if not (labels == NO_LABEL).any():
            return labels
        with torch.no_grad():
            answers = self._frozen(self._augmentation.without_noise(images).clone()).argmax(dim=1)
        return labels.where(labels != NO_LABEL, answers)

    def _forward(self, noisy: torch.Tensor, attacked: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | float]:
        cleaned = self._model(noisy).float()
        error = functional.mse_loss(cleaned, attacked)
        return self._frozen(cleaned.clone(memory_format=torch.contiguous_format)), _PIXEL_WEIGHT * error
