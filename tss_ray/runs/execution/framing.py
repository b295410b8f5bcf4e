"""The defaults of a job with `geometry: camera`: the view that the model sees, and the frame that is attacked."""

from collections.abc import Callable
from dataclasses import replace

import torch

from tss_ray.config.job import Job
from tss_ray.errors import InputError
from tss_ray.models import InputForm
from tss_ray.smoothers.camera_keys import VIEW, ZOOM
from tss_ray.threats.noise import Noise

# Of the view, on each side. Zooming aliases more than turning does, and aliasing falls fast as the frame grows.
_FRAME_MULTIPLE = 4
_FRAME_MULTIPLE_WITH_ZOOM = 5
_LARGEST_FRAME_SIDE = 4096


def with_frame(job: Job, model_form: InputForm, read_example: Callable[[InputForm], torch.Tensor]) -> Job:
    """The job with `noise.view`, `data.resize` and `data.crop` filled in, if its geometry has a frame.

    `read_example` reads one of the job's images in a form.
    """
    if job.threat.geometry != "camera":
        return job
    if VIEW not in job.noise.keys:
        view = list(_model_input_size(job, model_form, read_example))
        job = job.model_copy(update={"noise": Noise.parse(job.noise.model_dump() | {VIEW: view}, "noise")})
    if job.data.resize or job.data.crop:
        return job

    _, height, width = job.smoother.input_shape((1, 1, 1))
    multiple = _FRAME_MULTIPLE_WITH_ZOOM if _zooms(job) else _FRAME_MULTIPLE
    multiple = min(multiple, _LARGEST_FRAME_SIDE // max(height, width))
    frame = (multiple * height, multiple * width)
    squashes = isinstance(model_form.resize, tuple)  # the model is used to whole images, and not to their centres
    data = job.data.model_copy(update={"resize": frame if squashes else min(frame), "crop": frame})
    return job.model_copy(update={"data": data})


def for_geometry(job: Job, form: InputForm) -> InputForm:
    """The form to read the job's images in. A frame is bicubic, since coarser enlargements alias far more."""
    return replace(form, interpolation="bicubic") if job.threat.geometry == "camera" else form


def _zooms(job: Job) -> bool:
    """The noise decides where there is one, so that a classifier has one frame, whatever it is tested against."""
    if job.wants_noise:
        return any(ZOOM in member.threat.keys for member in job.members().values())
    return ZOOM in job.noise.keys


def _model_input_size(
    job: Job, model_form: InputForm, read_example: Callable[[InputForm], torch.Tensor]
) -> tuple[int, ...]:
    """The model's own size, or else that of the images as another job would give them to it."""
    if model_form.size:
        return model_form.size
    if job.data.resize or job.data.crop:
        raise InputError(
            f"noise.{VIEW} is missing: with geometry: camera, data.resize and data.crop set the frame, and this model "
            f"does not say what size it takes; set noise.{VIEW} or model.input_size"
        )
    return tuple(read_example(job.data.input_form(model_form)).shape[1:])
