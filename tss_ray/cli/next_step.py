"""The command that would do most against what limits a run."""

import json
import shlex

from tss_ray.certificates.method import DEFAULT_VOTES
from tss_ray.certificates.options import MAX_VOTES
from tss_ray.cli.arguments import JobArguments
from tss_ray.commands.certify.noise_search import NothingCertifiable
from tss_ray.config.job import Job
from tss_ray.data.spec import NAMED_SETS
from tss_ray.results import Run
from tss_ray.storage import as_place
from tss_ray.storage.upload import submitted_words

_MORE_VOTES, _FOR_WEAKER_NOISE = 4, 10  # times the budget


def next_steps(words: JobArguments, job: Job, run: Run) -> list[str]:
    """A reason, then a command; perhaps another pair."""
    summary = run.summary
    if summary["unfinished"] or summary["errors"]:
        return ["To do the images that are left:", words.again("certify")]
    if not any((limited_by := summary["limited_by"]).values()):
        return _shipping(words, run)
    cause = max(limited_by, key=limited_by.__getitem__)
    if cause in ("budget", "margin"):
        return _more_votes(words, run)
    return _training(words, job, cause)


def steps_without_a_run(words: JobArguments, job: Job, stop: NothingCertifiable) -> list[str]:
    """As `next_steps`, where `noise: auto` found nothing to certify."""
    steps = _training(words, job, stop.cause)
    if stop.cause == "threat":
        steps += ["Or to try half the threat:", words.again("certify", _half_the_threat(job))]
    else:
        more = f"max_samples={min(_FOR_WEAKER_NOISE * stop.budget, MAX_VOTES)}"
        steps += ["Or to try weaker noises, which take more votes:", words.again("certify", more)]
    anyway = words.again("certify", f"noise={json.dumps(stop.noise)}", f"max_samples={stop.budget}")
    return [*steps, "Or to run anyway:", anyway]


def _half_the_threat(job: Job) -> str:
    halves = {
        name: each.threat.times(0.5).model_dump(mode="json", exclude_defaults=True)
        for name, each in job.members().items()
    }
    return f"threats={json.dumps(halves, ensure_ascii=False)}" if job.threats else f"threat={json.dumps(halves[''])}"


def _training(words: JobArguments, job: Job, cause: str) -> list[str]:
    """For a model that is wrong, or that fails under the noise or the threat."""
    own_images = [] if (job.train and job.train.data) or _has_splits(job) else ["train.data=TRAINING_IMAGES"]
    fit_denoiser = words.again("train", "train.denoiser=true", *_not_for_a_denoiser(job), *own_images)
    against = "the noise" if cause == "noise" else "this threat and noise"
    if job.model.denoiser and not job.model.denoiser.names_trained_file:
        reason = f"To fit a denoiser to {against}, in place of your own:"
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
    reason = f"To fit a denoiser to {against}, leaving the model as it is:"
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


def _shipping(words: JobArguments, run: Run) -> list[str]:
    """For a run whose images are all certified. It offers no export that would be refused."""
    if run.summary["unmet"]:  # the line on `require` says why
        return []
    if not (faults := run.export_faults()):
        where = ", on a machine that sees the results" if submitted_words() else ""
        return [f"To ship the classifier{where}:", shlex.join(["tss", "export", str(run.out), "classifier.pt2"])]
    if (run.out / "attack").is_dir():
        return [f"None yet, since {'; '.join(faults.values())}."]
    return ["To test require.empirical_accuracy:", words.again("attack")]


def _more_votes(words: JobArguments, run: Run) -> list[str]:
    spent = max(row for each in run.threats.values() or [run] for row in each.table["samples"].to_pylist())
    budget = min(_MORE_VOTES * (run.manifest["job"].get("max_samples") or max(spent, DEFAULT_VOTES)), MAX_VOTES)
    reason = "To try the undecided images again with more votes, which adds alpha to their chance of error:"
    return [reason, words.again("certify", f"max_samples={budget}")]


def _other_noise(words: JobArguments, job: Job) -> list[str]:
    if job.wants_noise:
        return []
    return ["Or to let it choose the noise:", words.again("certify", "noise=auto", f"out={job.out}-auto")]
