"""Finding out, before any work, whether the other nodes see what the driver sees. Their side imports no torch."""

import contextlib
import uuid
from collections.abc import Callable, Mapping

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tss_ray.errors import InputError, StorageError, one_line
from tss_ray.storage import Place, is_remote, write_whole, writing
from tss_ray.storage.upload import pack, unpack

ADVICE = "put it on S3 or in a folder that all nodes share"
_ANSWER_SECONDS = 120


def first_unreachable(places: Mapping[str, Place]) -> str | None:
    """What is wrong with the first of these, by setting, that this machine cannot reach."""
    for setting, place in places.items():
        try:
            if not place.exists():
                return f"{setting}: {place} is not there; {ADVICE}"
        except StorageError:
            raise
        except OSError as error:
            return f"{setting}: {one_line(error)}"
    return None


def check_nodes(places: Mapping[str, Place], gpus: float) -> None:
    """Raise InputError if a node cannot read one of the places. Nodes that join later are checked as they start."""
    for address, problem in _ask_nodes(places, gpus).items():
        raise InputError(f"the node {address} cannot read {problem}")


def check_out(out: Place, gpus: float, warn: Callable[[str], None] | None) -> None:
    """Raise InputError if a node cannot see `out`, or with `warn` only warn.

    That is for where only the driver writes there, so that a folder which is not shared is risky but will do.
    """
    if not _other_nodes(gpus):
        return
    marker = out / f".seen-{uuid.uuid4().hex}"
    with writing(out, "choose another out"):
        out.mkdir(parents=True, exist_ok=True)
        write_whole(marker, b"")
        blind = list(_ask_nodes({"out": marker}, gpus))
        marker.unlink()
    if blind and warn is None:
        raise InputError(f"out: the node {blind[0]} cannot see {out}, and would write its models there; {ADVICE}")
    if blind and warn and not is_remote(out):
        warn(f"out: {out} is on the driver's own disk, and is lost with that machine; to keep it, {ADVICE}")


def _other_nodes(gpus: float) -> dict[str, str]:
    here = ray.get_runtime_context().get_node_id()
    return {
        node["NodeID"]: node["NodeManagerAddress"]
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != here and node["Resources"].get("GPU" if gpus else "CPU")
    }


def _look(places: bytes) -> str | None:
    return first_unreachable(unpack(places))


def _ask_nodes(places: Mapping[str, Place], gpus: float) -> dict[str, str]:
    """What each other node cannot reach, by its address."""
    look = ray.remote(num_cpus=0, max_retries=0)(_look)
    packed = pack(dict(places))
    asked = {
        look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(packed): address
        for node, address in _other_nodes(gpus).items()
    }
    if not asked:
        return {}
    answered, _ = ray.wait(list(asked), num_returns=len(asked), timeout=_ANSWER_SECONDS)
    problems = {}
    for answer in answered:
        with contextlib.suppress(ray.exceptions.RayError):  # the node has just left
            if problem := ray.get(answer):
                problems[asked[answer]] = problem
    return problems
