"""The network that training starts from, fitted to the training images and their classes."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tss_ray.commands.train.images import TrainingImages
from tss_ray.config.fetching import fetched
from tss_ray.config.job import Job
from tss_ray.config.train_section import TrainSpec
from tss_ray.data.labels import AmbiguousOrder
from tss_ray.errors import InputError
from tss_ray.models import InputForm, ModelSpec, probe_model
from tss_ray.models.architectures import ARCHITECTURES
from tss_ray.models.checkpoints import untrained
from tss_ray.models.load import as_loaded, load_network, with_settings
from tss_ray.models.network import Network
from tss_ray.models.rebuilding import rebuild, with_new_head
from tss_ray.models.seeding import fixed_seeds
from tss_ray.runs.execution.plan import with_stored_names
from tss_ray.storage import as_place

_PREPROCESSING = ("mean", "std", "input_size", "channels", "channel_order", "output")

# Places, which may move, and settings that do not decide the weights.
_NOT_IN_FINGERPRINT = {"architecture", "model", "denoiser", "output", "data", "allow_overlap", *TrainSpec.SPEED_KEYS}


@dataclass(frozen=True)
class Start:
    network: Network  # its form is complete
    classes: int
    identity: str  # changes with the code, and with the weights of a model that is fine-tuned
    new_head: bool

    def fingerprint(self, settings: TrainSpec) -> dict[str, Any]:
        """What decides the trained weights, apart from the images, the threat and the noise."""
        preprocessing = asdict(self.network.form) | {"mean": self.network.mean, "std": self.network.std}
        if self.network.channel_order == "bgr":
            preprocessing["channel_order"] = "bgr"
        return {
            "model": self.identity,
            "preprocessing": preprocessing,
            "train": settings.model_dump(mode="json", exclude=_NOT_IN_FINGERPRINT),
        }


def _describes_result(job: Job, settings: TrainSpec) -> bool:
    """Whether the job's `model:` is what training will write, rather than what it starts from."""
    return job.model.names_trained_file or (job.model.weights is not None and job.model.weights == str(settings.output))


def starting_spec(job: Job, settings: TrainSpec) -> ModelSpec:
    if settings.denoiser:
        return job.model.model_copy(update={"denoiser": None})
    if job.model.denoiser:
        raise InputError("train: the model has a denoiser; set train.denoiser: true to train that, or else remove it")
    if settings.architecture is None and settings.model is None:
        if job.model.names_trained_file and settings.output in (None, as_place(job.model.source)):
            raise InputError(
                f"train: say what to train: train.architecture (such as {', '.join(ARCHITECTURES)}) from scratch, "
                "or train.model to fine-tune"
            )
        if job.model.weights == str(settings.output):
            return job.model.model_copy(update={"weights": None})
        if job.model.weights and not as_place(job.model.weights).exists():
            raise InputError(f"model.weights: {job.model.weights} does not exist; to write it, name it in train.output")
        return job.model
    spec = settings.model or ModelSpec(source=str(settings.architecture))
    if not _describes_result(job, settings):
        return spec
    # These will override the finished file's own, so training has to use them too.
    return spec.model_copy(update=job.model.model_dump(include=set(_PREPROCESSING), exclude_none=True))


def open_start(job: Job, settings: TrainSpec, images: TrainingImages) -> Start:
    spec = starting_spec(job, settings)
    if settings.denoiser:
        return _for_a_denoiser(spec, job, images)
    wanted = (job.model.class_names() if _describes_result(job, settings) else None) or spec.class_names()
    names, classes = (wanted, len(wanted)) if wanted else images.classes()
    with fixed_seeds(settings.seed):
        network = _with_whole_form(_network(spec, settings, images, classes), job, images)
        # Fresh weights need not be the same on another machine, or with another torch.
        identity = network.code.hex() if settings.architecture else as_loaded(network).digest
        has = _outputs(replace(network, class_names=None))
        own_names = None if settings.architecture else network.class_names
        keeps_head = has == classes and (wanted is not None or _labels_fit(images, own_names, has))
        if keeps_head and not wanted:
            names = own_names or names
        network = _for_classes(replace(network, class_names=None), classes, keeps_head)
        if (has := _outputs(network)) != classes:
            raise InputError(
                f"the training data has {classes} classes and the model has {has} outputs, which a new last layer "
                "does not change; build the model for that many classes"
            )
    return Start(replace(network, class_names=names), classes, identity, not keeps_head and not settings.architecture)


def _for_a_denoiser(spec: ModelSpec, job: Job, images: TrainingImages) -> Start:
    network = _with_whole_form(load_network(fetched(spec)), job, images)
    loaded, classes = as_loaded(network), _outputs(network)
    stored = replace(loaded, stored_names=None if spec.classes else network.stored_names)
    names = with_stored_names(stored, images.source, classes).class_names
    return Start(replace(network, class_names=names), classes, f"a denoiser for {loaded.digest}", new_head=False)


def _network(spec: ModelSpec, settings: TrainSpec, images: TrainingImages, classes: int) -> Network:
    if settings.architecture in ARCHITECTURES:
        channels = spec.channels or max(map(len, images.examples(InputForm(size=(8, 8)))))
        return with_settings(untrained(spec.source, channels, classes), spec)
    try:
        spec = fetched(spec)
        network = load_network(spec, pretrained=not settings.architecture, seed=settings.seed)
    except InputError as error:
        if settings.architecture:
            raise InputError(str(error).replace("model.source", "train.architecture")) from error
        raise InputError(f"train.model: {error}") if settings.model else error from None
    if settings.architecture:
        network = replace(network, warnings=())  # fresh weights expect no normalisation
    architecture = network.architecture
    if architecture.kind == "saved" and architecture.name not in architecture.files:
        files = {**architecture.files, architecture.name: Path(spec.source).read_bytes()}
        network = replace(network, architecture=architecture.model_copy(update={"files": files}))
    return network


def _with_whole_form(network: Network, job: Job, images: TrainingImages) -> Network:
    form = (images.spec if images.spec.resize or images.spec.crop else job.data).input_form(network.form)
    examples = images.examples(form)
    sizes = sorted({(image.shape[1], image.shape[2]) for image in examples})
    if len(sizes) > 1:
        raise InputError(
            f"train.data: the images differ in size ({sizes[0][0]} × {sizes[0][1]}, {sizes[-1][0]} × {sizes[-1][1]}); "
            "set model.input_size, or data.resize and data.crop"
        )
    channels, _ = probe_model(as_loaded(replace(network, class_names=None)), sizes[0], max(map(len, examples)))
    return replace(network, form=replace(form, channels=channels, size=sizes[0]))


def _outputs(network: Network) -> int:
    assert network.form.size and network.form.channels
    try:
        return probe_model(as_loaded(network), network.form.size, network.form.channels)[1]
    except InputError as error:
        raise InputError(f"the model does not work with a new last layer for the data's classes: {error}") from error


def _labels_fit(images: TrainingImages, names: tuple[str, ...] | None, classes: int) -> bool:
    try:
        images.source.labels((), names, classes)
    except InputError as error:
        return isinstance(error, AmbiguousOrder)  # training settles the order, and the model file names it
    return True


def _for_classes(network: Network, classes: int, keeps_head: bool) -> Network:
    architecture = network.architecture
    if architecture.runs_code:
        if keeps_head:
            return network
        module = with_new_head(network.module, classes)
        return replace(network, module=module, architecture=architecture.model_copy(update={"new_head": True}))
    # Built as the model file will be, so that what is trained is what is loaded later.
    module = rebuild(architecture, network.form.channels or 3, classes)
    fresh, given = module.state_dict(), network.module.state_dict()
    kept = {key: tensor for key, tensor in given.items() if key in fresh and fresh[key].shape == tensor.shape}
    if fresh.keys() != given.keys() or (keeps_head and len(kept) < len(given)):
        raise InputError(f"the model is not a plain {architecture.name}; build it in a FILE.py:FUNCTION to train it")
    module.load_state_dict(kept, strict=False)
    if not keeps_head and len(kept) == len(given):  # as many classes, but other ones
        module = with_new_head(module, classes)
    return replace(network, module=module)
