"""The command that would do most against what limits a run."""

from tss_ray.certificates.method import DEFAULT_VOTES
from tss_ray.certificates.options import MAX_VOTES
from tss_ray.cli.words import Words
from tss_ray.data.spec import NAMED_SETS
from tss_ray.jobs.job import Job
from tss_ray.results import Run
from tss_ray.storage import as_place

_MORE_VOTES = 4


def next_steps(words: Words, job: Job, run: Run) -> list[str]:
    """A reason, then a command; perhaps another pair."""
    summary = run.summary
    if summary["unfinished"] or summary["errors"]:
        return ["To do the images that are left:", words.again("certify")]
    if not any((limited_by := summary["limited_by"]).values()):
        return ["To ship the classifier:", _export(run)]
    cause = max(limited_by, key=limited_by.__getitem__)
    if cause == "budget":
        return _more_votes(words, run)
    own_images = [] if (job.train and job.train.data) or _has_splits(job) else ["train.data=TRAINING_IMAGES"]
    fit_denoiser = words.again("train", "train.denoiser=true", *_not_for_a_denoiser(job), *own_images)
    if job.model.denoiser and not job.model.denoiser.names_trained_file:
        reason = "To fit a denoiser to this threat and noise, in place of your own:"
        return [reason, fit_denoiser, *_other_noise(words, job)]
    if job.model.denoiser or (job.train and job.train.architecture):  # it is trained for this already
        longer = f"train.epochs={3 * (job.train.epochs if job.train else 10)}"
        changes = [longer, f"train.output={job.out / 'longer.safetensors'}", *own_images]
        changes += ["train.denoiser=true"] if job.model.denoiser else []
        return ["To train for longer:", words.again("train", *changes), *_other_noise(words, job)]
    if cause == "model":
        output = f"train.output={job.out / 'tuned.safetensors'}"
        reason = "Check the preprocessing above and model.classes. If they are right, to fine-tune the model:"
        return [reason, words.again("train", output, *own_images)]
    if job.threat.padding != "wrap":
        return [
            "To fine-tune the model:",
            words.again("train", f"train.output={job.out / 'tuned.safetensors'}", *own_images),
        ]
    reason = "To fit a denoiser to this threat and noise, leaving the model as it is:"
    return [reason, fit_denoiser, *(_other_noise(words, job) if cause == "noise" else [])]


def _not_for_a_denoiser(job: Job) -> list[str]:
    """Overrides that remove what the job's own training says about the classifier."""
    train = job.train
    if not train or train.denoiser:
        return []
    given = {"model": train.model, "output": train.output, "augment": train.augment == "none"}
    return [f"train.{key}=null" for key, value in given.items() if value]


def _has_splits(job: Job) -> bool:
    return job.data.source in NAMED_SETS or any(as_place(job.data.source).glob("train*"))


def _export(run: Run) -> str:
    return Words(None, [str(run.out)]).again("export", "classifier.pt2")


def _more_votes(words: Words, run: Run) -> list[str]:
    spent = max(row for each in run.threats.values() or [run] for row in each.table["samples"].to_pylist())
    budget = min(_MORE_VOTES * (run.manifest["job"].get("max_samples") or max(spent, DEFAULT_VOTES)), MAX_VOTES)
    reason = "To try the undecided images again with more votes, which adds alpha to their chance of error:"
    return [reason, words.again("certify", f"max_samples={budget}")]


def _other_noise(words: Words, job: Job) -> list[str]:
    if job.wants_noise:
        return []
    return ["Or to let it choose the noise:", words.again("certify", "noise=auto", f"out={job.out}-auto")]
