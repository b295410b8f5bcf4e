"""Two runs, paired by image (docs/results.md, "Comparing runs"). This needs neither torch nor Ray."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from scipy.special import bdtr

from tss_ray.commands.attack.rows import BROKEN, HELD
from tss_ray.commands.certify.diagnosis import NEVER_CERTIFIABLE
from tss_ray.errors import InputError
from tss_ray.results import Run, load
from tss_ray.runs.requirements import BROKEN_CERTIFICATES
from tss_ray.runs.rows import ERROR, Row

LEVEL = 0.01  # the most chance that the votes alone show a drop

_COLUMNS = ["index", "name", "label", "target", "verdict", "reason", "digest"]
_PASSING = ("certified", HELD)
_ATTACK_SETTINGS = ("methods", "starts", "steps", "votes")  # a weaker attack would pass a worse model
_NOTED_SETTINGS = ("alpha", "preprocessing", "noise", "precision", "method", "max_samples")

Pair = tuple[Row, Row]


def compare(
    old: str | os.PathLike[str] | Run, new: str | os.PathLike[str] | Run, *, common: bool = False
) -> dict[str, Any]:
    """Tell whether the new run is worse than the old one, as `tss compare` does.

    It speaks of the runs' images, not of the population that they were drawn from.

    Args:
        old, new: Two finished certifications, or two finished attacks, against the same threat; or their folders.
        common: Compare only the images that both runs hold. Otherwise an image that the new run lacks fails it.

    Returns:
        `drop`, which is true if the new run fails, and each cause of that in `failures`; the `p_value` of the loss;
        the images that got `worse` and `better`; the settings' `differences`; and the counts `paired`, `only_old`,
        `only_new`, `old_errors`, `old_certified` and `new_certified` (for attacks, of the images that held).

    Example:
        >>> [each["name"] for each in tss.compare("runs/before", "runs/after")["worse"]]
    """
    before, after = _finished(old), _finished(new)
    _refuse_unlike(before, after)
    pairs, left_over = _paired(_rows(before), _rows(after))
    if not pairs:
        raise InputError(f"{before.out} and {after.out} have no image in common")
    _refuse_other_labels(pairs)

    # An image that the old run could not read has no verdict to improve on.
    judged = [(first, second) for first, second in pairs if first["verdict"] != ERROR]
    worse = [_change(*pair, loser=pair[1]) for pair in judged if _passes(pair[0]) and not _passes(pair[1], pair[0])]
    better = [_change(*pair, loser=pair[0]) for pair in judged if _passes(pair[1], pair[0]) and not _passes(pair[0])]
    p_value = loss_p_value(worse, better)
    missing = [] if common else [row["name"] for row in left_over if row["verdict"] != ERROR]
    failures = dict(_failures(before, after, missing, p_value))
    return {
        "kind": _command(after),
        "drop": bool(failures),
        "failures": failures,
        "p_value": p_value,
        "paired": len(pairs),
        "only_old": len(left_over),
        "only_new": len(after.table) - len(pairs),
        "old_errors": len(pairs) - len(judged),
        "old_certified": sum(_passes(first) for first, _ in judged),
        "new_certified": sum(_passes(second) for _, second in judged),
        "differences": _differences(before, after),
        "worse": worse,
        "better": better,
    }


def loss_p_value(worse: list[Row], better: list[Row]) -> float:
    """The chance that the votes alone lose this much.

    They cannot explain proven losses, which only proven gains offset. Between two runs of one classifier, each other
    change is as likely a gain as a loss, so the net loss is set against that many fair coins (a sign test).
    """
    proven_losses = sum(each["proven"] for each in worse)
    proven_gains = sum(each["proven"] for each in better)
    if proven_losses > proven_gains:
        return 0.0
    net_loss = len(worse) - len(better)
    if net_loss <= 0:
        return 1.0
    coins = len(worse) + len(better) - proven_losses - proven_gains
    return float(bdtr((coins - net_loss) // 2, coins, 0.5))


def _failures(before: Run, after: Run, missing: list[str], p_value: float) -> Iterator[tuple[str, str]]:
    """Each cause's key, and its sentence."""
    if missing:
        yield (
            "missing",
            f"the new run lacks {len(missing):,} of the old run's images, such as {missing[0]}; "
            "--common compares only those that both hold",
        )
    if p_value == 0:
        yield "loss", "more images are proven to be worse than are proven to be better"
    elif p_value <= LEVEL:
        yield "loss", f"the loss is more than the chance of the votes (p = {p_value:.2g}, against {LEVEL:g})"
    if broken := after.summary[BROKEN_CERTIFICATES]:
        yield BROKEN_CERTIFICATES, f"an attack has broken {broken:,} of the new model's certificates"
    old_alpha, new_alpha = (each.manifest["job"]["alpha"] for each in (before, after))
    # A certificate is easier to get at a larger alpha, and a break is harder to confirm at a smaller one.
    if new_alpha > old_alpha if _command(after) == "certify" else new_alpha < old_alpha:
        yield "alpha", f"the new run is easier to pass at alpha {new_alpha:g}; run it at the old run's {old_alpha:g}"


def _differences(before: Run, after: Run) -> dict[str, dict[str, Any]]:
    old, new = _noted_settings(before), _noted_settings(after)
    return {key: {"old": old[key], "new": new[key]} for key in _NOTED_SETTINGS if old[key] != new[key]}


def _noted_settings(run: Run) -> dict[str, Any]:
    fingerprint = _first_member(run).manifest["fingerprint"]
    level = {"alpha": run.summary["alpha"]} if "alpha" in run.summary else {}  # it grows with each attempt
    return {key: fingerprint.get(key) for key in _NOTED_SETTINGS} | level


def _finished(given: str | os.PathLike[str] | Run) -> Run:
    run = given if isinstance(given, Run) else load(given)
    if _command(run) not in ("certify", "attack"):
        raise InputError(f"{run.out} is a run of tss {_command(run)}; only certifications and attacks compare")
    if unfinished := run.summary["unfinished"]:
        raise InputError(f"{run.out} has {unfinished:,} unfinished images; finish it first")
    return run


def _refuse_unlike(before: Run, after: Run) -> None:
    if _command(before) != _command(after):
        raise InputError(
            f"{before.out} is a run of tss {_command(before)} and {after.out} one of tss {_command(after)}; "
            "compare two of one kind"
        )
    if _threats(before) != _threats(after):
        words = [each.description["threats"][0]["words"] for each in (before, after)]
        raise InputError(f"the runs have different threats, so their verdicts do not compare: {' and '.join(words)}")
    if _command(after) != "attack":
        return
    old, new = _attack_settings(before), _attack_settings(after)
    if not (old["methods"] and new["methods"]):
        raise InputError("a run with attack.methods: [] measures corruptions alone, and has no verdicts to compare")
    for key in old:
        if old[key] != new[key]:
            values = f"{json.dumps(old[key])} in one and {json.dumps(new[key])} in the other"
            raise InputError(f"the attacks differ, so their verdicts do not compare: attack.{key} is {values}")


def _refuse_other_labels(pairs: list[Pair]) -> None:
    for first, second in pairs:
        if first["label"] != second["label"]:
            raise InputError(
                f"{first['name']} has the label {first['label']} in one run and {second['label']} in the other"
            )


def _command(run: Run) -> str:
    return run.manifest["kind"].split()[0]  # a list's kind is "certify with threats"


def _first_member(run: Run) -> Run:
    return next(iter(run.threats.values()), run)


def _threats(run: Run) -> Any:
    return run.manifest["job"].get("threats") or run.manifest["job"]["threat"]


def _attack_settings(run: Run) -> dict[str, Any]:
    """Verdicts are about the first of the attacked models."""
    settings = _first_member(run).manifest["fingerprint"]["attack"]
    return {key: settings[key] for key in _ATTACK_SETTINGS} | {"models": settings["models"][:1]}


def _rows(run: Run) -> list[Row]:
    """Each says whether it is `proven` to fail. A certificate that an attack has broken does."""
    table = run.table.select(_COLUMNS)
    beaten = set(table.filter(NEVER_CERTIFIABLE)["index"].to_pylist())
    rows = table.to_pylist()
    for row in rows:
        if row["verdict"] == "certified" and row["index"] in run.broken_certificates:
            row |= {"verdict": BROKEN, "reason": "an attack has broken its certificate"}
        row["proven"] = row["index"] in beaten or row["verdict"] in (BROKEN, ERROR)
    return rows


def _paired(before: list[Row], after: list[Row]) -> tuple[list[Pair], list[Row]]:
    """The pairs, and the old rows that have none. By content, so that files may move; an error row has only a name."""
    digests = {row["name"]: row["digest"] for row in before + after if row["digest"]}

    def key(row: Row) -> str:
        return str(row["digest"] or digests.get(row["name"], row["name"]))

    waiting = defaultdict[str, list[Row]](list)
    for row in reversed(after):
        waiting[key(row)].append(row)
    pairs, left_over = [], []
    for row in before:
        if waiting[key(row)]:
            pairs.append((row, waiting[key(row)].pop()))
        else:
            left_over.append(row)
    return pairs, left_over


def _passes(row: Row, earlier: Row | None = None) -> bool:
    """Without a label, a certificate for another class than before is no gain: a constant model has them all."""
    return row["verdict"] in _PASSING and (row["label"] is not None or row["target"] == (earlier or row)["target"])


def _change(first: Row, second: Row, loser: Row) -> Row:
    has_other_class = loser["verdict"] in _PASSING
    return {
        "index": second["index"],
        "name": second["name"],
        "old": first["verdict"],
        "new": second["verdict"],
        "reason": loser["reason"] or f"it is now class {second['target']}, and was {first['target']}",
        "proven": loser["proven"] or has_other_class,
    }
