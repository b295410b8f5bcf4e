"""Ray's Jobs API, with its failures put in users' words."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import ray
import requests
from ray.job_submission import JobSubmissionClient

from tss_ray.errors import InputError, RunError, one_line
from tss_ray.system.environment import environment

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_STOP_SECONDS = 60  # for a stopped job to store its rows; Ray's own allowance is 3
_POLL_SECONDS = 0.5
_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class Submitted:
    """A job that `tss submit` sent, as the cluster reports it."""

    name: str
    state: str  # pending, running, stopped, succeeded or failed
    command: str
    out: str
    started: float | None  # seconds since 1970
    exit_code: int | None
    message: str

    @property
    def over(self) -> bool:
        return self.state not in ("pending", "running")

    @property
    def exit_status(self) -> int:
        """0 for success, 2 for a mistake in the job, 3 for a requirement that was missed, and otherwise 1."""
        if self.state == "succeeded":
            return 0
        return self.exit_code if self.state == "failed" and self.exit_code in (2, 3) else 1


class Cluster:
    """A client of one cluster's dashboard."""

    def __init__(self, address: str | None) -> None:
        self.address = _dashboard_address(address)
        for module in ("dashboard_sdk", "job.sdk"):
            logging.getLogger(f"ray.dashboard.modules.{module}").setLevel(logging.ERROR)
        with self._worded_errors():  # Ray's client asks for a token before it looks for the cluster
            requests.head(self.address, timeout=_ANSWER_SECONDS)
        # Ray's client would let the environment overrule the address that it is given.
        with self._worded_errors(), environment({"RAY_API_SERVER_ADDRESS": self.address}):
            self._client = JobSubmissionClient(self.address)

    def submit(self, name: str, command: str, archive: Path, out: str) -> None:
        """`command` is one of our own words. All that the user wrote is in the archive, and meets no shell."""
        theirs = self._client._server_ray_version or ""
        ours = ray.__version__
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise InputError(f"the cluster runs Ray {theirs}, but this tss_ray needs {ours}")
        with self._worded_errors():
            self._client.submit_job(
                entrypoint=f"exec python -m tss_ray.cli.submitted {command}",
                submission_id=name,
                metadata={"tss_command": command, "tss_out": out},
                runtime_env={"working_dir": str(archive), "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_SECONDS)}},
            )

    def jobs(self) -> list[Submitted]:
        """The jobs that `tss submit` sent, oldest first."""
        with self._worded_errors():
            listed = self._client.list_jobs()
        ours = [job for job in listed if job.submission_id and "tss_command" in (job.metadata or {})]
        return sorted(map(_submitted, ours), key=lambda job: job.started or 0)

    def job(self, name: str) -> Submitted:
        for job in self.jobs():
            if job.name == name:
                return job
        raise InputError(f"the cluster at {self.address} has no job named {name}; tss submit --status lists its jobs")

    def log(self, name: str) -> str:
        with self._worded_errors():
            return self._client.get_job_logs(name)

    def follow(self, name: str, show: Callable[[str], None]) -> Submitted:
        """Show the log from its start until the job is over."""

        async def tail() -> None:
            async for text in self._client.tail_job_logs(name):
                show(text)

        try:
            asyncio.run(tail())
            if (job := self.job(name)).over:
                return job
        except (aiohttp.ClientError, OSError, RuntimeError, InputError):
            pass
        raise RunError(f"the connection to {self.address} was lost, but the job goes on: tss submit --follow {name}")

    def stop(self, name: str) -> Submitted:
        """Returns once it has stopped, so that it can be resumed at once."""
        with self._worded_errors():
            self._client.stop_job(self.job(name).name)
        while not (job := self.job(name)).over:
            time.sleep(_POLL_SECONDS)
        return job

    @contextmanager
    def _worded_errors(self) -> Iterator[None]:
        try:
            yield
        except ray.exceptions.AuthenticationError:
            raise InputError(
                f"the cluster at {self.address} needs its token, and it is missing or wrong here; put it in "
                "RAY_AUTH_TOKEN or ~/.ray/auth_token (for a cluster without one, set RAY_AUTH_MODE=disabled)"
            ) from None
        except OSError:
            raise InputError(
                f"no cluster is running at {self.address}: no Ray dashboard answers there. Start one, open the tunnel "
                "to yours with `ray dashboard ray_cluster.yaml`, or give --address"
            ) from None
        except RuntimeError as error:
            raise RunError(f"the cluster at {self.address} refused: {one_line(error, 300)}") from None


def _dashboard_address(given: str | None) -> str:
    ray_address = os.environ.get("RAY_ADDRESS", "")
    address = (
        given or os.environ.get("RAY_API_SERVER_ADDRESS") or (ray_address if ray_address.startswith("http") else "")
    )
    address = address or DEFAULT_ADDRESS
    if "://" not in address:
        address = f"http://{address}"
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return f"{parts.scheme}://{parts.netloc}{parts.path}".rstrip("/")
    raise InputError(f"--address needs the Ray dashboard's address and no password, as in {DEFAULT_ADDRESS}")


def _submitted(details: Any) -> Submitted:
    return Submitted(
        name=details.submission_id,
        state=details.status.value.lower(),
        command=details.metadata["tss_command"],
        out=details.metadata.get("tss_out", ""),
        started=details.start_time and details.start_time / 1000,
        exit_code=details.driver_exit_code,
        message=details.message or "",
    )
