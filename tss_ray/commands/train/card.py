"""The card that describes a trained model inside its file, and the checks on it that come before training."""

from typing import Any

from tss_ray.commands.train.augmentation import Augmentation
from tss_ray.commands.train.images import TrainingImages
from tss_ray.commands.train.start import StartingModel
from tss_ray.config.train_section import TrainSpec
from tss_ray.errors import InputError
from tss_ray.models import ModelCard, ModelSpec, read_card
from tss_ray.models.denoiser import DenoiserCard
from tss_ray.models.rebuilding import rebuild
from tss_ray.models.seeding import fixed_seeds
from tss_ray.models.trained import model_file_content
from tss_ray.runs.execution.engine import Observer
from tss_ray.storage import as_place, local_copy


def make_card(
    settings: TrainSpec,
    start: StartingModel,
    augmentation: Augmentation,
    images: TrainingImages,
    fingerprint: dict[str, Any],
) -> ModelCard | DenoiserCard:
    network = start.network
    if settings.denoiser:
        noise = augmentation.noise.model_dump(mode="json")
        return DenoiserCard(channels=network.form.channels or 3, noise=noise, training=fingerprint)
    return ModelCard(
        blueprint=network.architecture,
        form=network.form,
        classes=start.classes,
        class_names=network.class_names,
        mean=network.mean,
        std=network.std,
        channel_order=network.channel_order,
        noise=augmentation.noise,
        holdout=settings.holdout,
        source_length=len(images.source),
        training=fingerprint,
    )


def check_storable(start: StartingModel, card: ModelCard, observer: Observer) -> None:
    """Checks that the model can be written and built again. Better now than after hours of training."""
    model_file_content(start.network.module, card)
    if card.blueprint.kind != "python":
        return
    try:
        with fixed_seeds():
            rebuild(card.blueprint, card.form.channels or 3, card.classes)
    except InputError:
        observer.warn(
            f"{card.blueprint.name} needs more than the Python files beside it, so the model file cannot stand alone; "
            "give it as model.weights, with that function as model.source"
        )


def warn_of_seen_holdout(start: ModelSpec, card: ModelCard, observer: Observer) -> None:
    """Warns if the model that is fine-tuned was trained on images that are now held out."""
    path = as_place(start.weights or start.source)
    if not card.holdout or path.suffix != ".safetensors":
        return
    earlier = read_card(local_copy(path))
    if earlier and earlier.source_length == card.source_length and earlier.holdout < card.holdout:
        observer.warn(f"train.holdout: {path} held out only {earlier.holdout:,} images, so it may have seen the rest")
