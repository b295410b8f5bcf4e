"""The command that would do most against what limits a run."""

import json
import shlex

from tss_ray.certificates.method import DEFAULT_VOTES
from tss_ray.certificates.options import MAX_VOTES
from tss_ray.cli.arguments import JobArguments
from tss_ray.commands.certify.alternatives import Alternative, alternatives
from tss_ray.commands.certify.noise_search import NothingCertifiable
from tss_ray.config.job import Job
from tss_ray.data.spec import NAMED_SETS
from tss_ray.results import Run
from tss_ray.storage import as_place
from tss_ray.storage.upload import submitted_words

# A suggested budget is so many times the last one.
_RETRY_FACTOR = 4
_WEAKER_NOISE_FACTOR = 10
_LONGER_TRAINING_FACTOR = 3


def next_steps(arguments: JobArguments, job: Job, run: Run) -> list[str]:
    """The lines that advise on a run: a reason, then its command, and perhaps more such pairs."""
    summary = run.summary
    if summary["unfinished"] or summary["errors"]:
        return ["To do the images that are left:", arguments.shell_command("certify")]
    limited_by = summary["limited_by"]
    if not any(limited_by.values()):
        return _shipping_steps(arguments, run)
    main_cause = max(limited_by, key=limited_by.__getitem__)
    if main_cause in ("budget", "margin"):
        steps = _more_votes_steps(arguments, run)
    else:
        steps = _training_steps(arguments, job, main_cause)
    if main_cause == "model" or 2 * summary["certified"] >= summary["images"]:
        return steps
    steps = _alternative_steps(arguments, _alternatives_after(job, run)) + steps
    return steps if summary["certified"] else steps + _attack_steps(arguments)


def steps_without_a_run(arguments: JobArguments, job: Job, refusal: NothingCertifiable) -> list[str]:
    """As `next_steps`, where `noise: auto` found nothing to certify."""
    steps = _alternative_steps(arguments, refusal.others) + _training_steps(arguments, job, refusal.cause)
    if refusal.cause == "threat":
        steps += ["Or to try half the threat:", arguments.shell_command("certify", _half_the_threat(job))]
    else:
        budget = min(_WEAKER_NOISE_FACTOR * refusal.budget, MAX_VOTES)
        command = arguments.shell_command("certify", f"max_samples={budget}")
        steps += ["Or to try weaker noises, which take more votes:", command]
    anyway = arguments.shell_command("certify", f"noise={json.dumps(refusal.noise)}", f"max_samples={refusal.budget}")
    return [*steps, *_attack_steps(arguments), "Or to run anyway:", anyway]


def _alternatives_after(job: Job, run: Run) -> list[Alternative]:
    """The pilot knows the images' size, unless it is from an earlier release."""
    threat_run = next(iter(run.threats.values()), run)
    size = threat_run.manifest.get("pilot", {}).get("figures", {}).get("image_size")
    return alternatives(job, tuple(size)) if size else []


def _alternative_steps(arguments: JobArguments, others: list[Alternative]) -> list[str]:
    steps = []
    for other in others:
        steps += [f"{other.reason}. To certify that:", arguments.shell_command("certify", *other.overrides)]
    return steps


def _attack_steps(arguments: JobArguments) -> list[str]:
    command = arguments.shell_command("attack", "attack.models=plain")
    return ["Or to attack the plain model, which measures it but proves nothing:", command]


def _half_the_threat(job: Job) -> str:
    """The override that halves the job's threat, or each of its `threats`."""
    halves = {
        name: member.threat.times(0.5).model_dump(mode="json", exclude_defaults=True)
        for name, member in job.members().items()
    }
    return f"threats={json.dumps(halves, ensure_ascii=False)}" if job.threats else f"threat={json.dumps(halves[''])}"


def _training_steps(arguments: JobArguments, job: Job, cause: str) -> list[str]:
    """The advice for a model that is wrong, or that fails under the noise or the threat."""
    has_training_data = (job.train and job.train.data) or _has_splits(job)
    data = [] if has_training_data else ["train.data=TRAINING_IMAGES"]
    fit_denoiser = arguments.shell_command("train", "train.denoiser=true", *_not_for_a_denoiser(job), *data)
    fine_tune = arguments.shell_command("train", f"train.output={job.out / 'tuned.safetensors'}", *data)
    against = "the noise" if cause == "noise" else "this threat and noise"
    other_noise = _auto_noise_steps(arguments, job)

    denoiser = job.model.denoiser
    if denoiser and not denoiser.names_trained_file:
        return [f"To fit a denoiser to {against}, in place of your own:", fit_denoiser, *other_noise]
    if denoiser or (job.train and job.train.architecture):  # it is trained for this already
        epochs = _LONGER_TRAINING_FACTOR * (job.train.epochs if job.train else 10)
        changes = [f"train.epochs={epochs}", f"train.output={job.out / 'longer.safetensors'}", *data]
        if denoiser:
            changes.append("train.denoiser=true")
        return ["To train for longer:", arguments.shell_command("train", *changes), *other_noise]
    if cause == "model":
        return [
            "Check the preprocessing above and model.classes. If they are right, to fine-tune the model:",
            fine_tune,
        ]
    if job.threat.padding != "wrap":  # certified without noise, so there is none to remove
        return ["To fine-tune the model:", fine_tune]
    steps = [f"To fit a denoiser to {against}, leaving the model as it is:", fit_denoiser]
    return steps + other_noise if cause == "noise" else steps


def _not_for_a_denoiser(job: Job) -> list[str]:
    """Overrides that remove what the job's own training says about the classifier."""
    train = job.train
    if not train or train.denoiser:
        return []
    given = {"model": train.model, "output": train.output, "augment": train.augment == "none"}
    return [f"train.{key}=null" for key, value in given.items() if value]


def _has_splits(job: Job) -> bool:
    return job.data.source in NAMED_SETS or any(as_place(job.data.source).glob("train*"))


def _shipping_steps(arguments: JobArguments, run: Run) -> list[str]:
    """The advice for a run whose images are all certified. It offers no export that would be refused."""
    if run.summary["unmet"]:  # the line on `require` says why
        return []
    faults = run.export_faults()
    if not faults:
        where = ", on a machine that sees the results" if submitted_words() else ""
        return [f"To ship the classifier{where}:", shlex.join(["tss", "export", str(run.out), "classifier.pt2"])]
    if (run.out / "attack").is_dir():
        return [f"None yet, since {'; '.join(faults.values())}."]
    return ["To test require.empirical_accuracy:", arguments.shell_command("attack")]


def _more_votes_steps(arguments: JobArguments, run: Run) -> list[str]:
    threat_runs = run.threats.values() or [run]
    most_spent = max(samples for threat_run in threat_runs for samples in threat_run.table["samples"].to_pylist())
    last_budget = run.manifest["job"].get("max_samples") or max(most_spent, DEFAULT_VOTES)
    budget = min(_RETRY_FACTOR * last_budget, MAX_VOTES)
    reason = "To try the undecided images again with more votes, which adds alpha to their chance of error:"
    return [reason, arguments.shell_command("certify", f"max_samples={budget}")]


def _auto_noise_steps(arguments: JobArguments, job: Job) -> list[str]:
    if job.wants_noise:
        return []
    return ["Or to let it choose the noise:", arguments.shell_command("certify", "noise=auto", f"out={job.out}-auto")]
