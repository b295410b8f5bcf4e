"""Sending requests to an S3 server: connecting, waiting out a short outage, and telling an outage from a refusal."""

import errno
import os
import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import pyarrow.fs as arrow

from tss_ray.errors import InputError, StorageError, one_line
from tss_ray.system.environment import environment

T = TypeVar("T")

_TIMEOUT_SECONDS = 10
_OUTAGE_SECONDS = 60.0
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 8.0
_CHECKSUM_SETTING = "AWS_REQUEST_CHECKSUM_CALCULATION"

# Arrow gives the cause in its text alone.
_FULL = re.compile(r"HTTP status 507|ExceptionName: \w*Quota")
_BUSY = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT)"
    r"|HTTP status (408|429|500|502|503|504)"
)
_UNREACHABLE = re.compile(r"AWS Error NETWORK_CONNECTION|curlCode")

# By bucket and endpoint: since when the server has been down, or None if its last answer was good.
_DOWN_SINCE: dict[tuple[str, str | None], float | None] = {}


class S3Error(InputError, OSError):
    """The server refused a request."""


def endpoint() -> str | None:
    """The S3-compatible server that the environment names, or None for AWS itself."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def send(path: str, request: Callable[[arrow.S3FileSystem], T]) -> T:
    """Run a request about `BUCKET/KEY`. An outage is waited for once, and not again by each request that meets it."""
    address = f"s3://{path}"
    bucket = path.partition("/")[0]
    server = (bucket, endpoint())
    aws_settings = tuple(sorted((name, value) for name, value in os.environ.items() if name.startswith("AWS_")))
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            result = request(_connect(bucket, endpoint(), aws_settings, os.getpid()))
        except (S3Error, StorageError):
            raise
        except FileNotFoundError:
            _DOWN_SINCE[server] = None
            raise FileNotFoundError(errno.ENOENT, "No such object", address) from None
        except OSError as error:
            _raise_unless_outage(error, address, has_answered=server in _DOWN_SINCE)
            down_since = _DOWN_SINCE.get(server) or time.monotonic()
            _DOWN_SINCE[server] = down_since
            if time.monotonic() - down_since >= _OUTAGE_SECONDS:
                raise StorageError(f"{address}: the S3 server is down or overloaded ({_cause(error)})") from None
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        else:
            _DOWN_SINCE[server] = None
            return result


def _raise_unless_outage(error: OSError, address: str, has_answered: bool) -> None:
    """Raise what waiting cannot mend. A server that has never answered may just have a mistyped address."""
    text = str(error)
    cause = _cause(error)
    if _FULL.search(text):
        raise StorageError(f"{address}: the bucket has no room left ({cause})") from None
    if _UNREACHABLE.search(text):
        if not has_answered:
            raise StorageError(f"{address}: {cause} (check the network and AWS_ENDPOINT_URL)") from None
    elif not _BUSY.search(text):
        raise S3Error(
            f"{address}: {cause} (check the bucket, the AWS credentials and AWS_ENDPOINT_URL; "
            "a profile with role_arn needs a credential_process)"
        ) from None


def _cause(error: OSError) -> str:
    return one_line(error, 300).removeprefix("OSError: ")


@lru_cache(maxsize=16)
def _connect(bucket: str, endpoint_url: str | None, _aws_settings: object, _process_id: int) -> arrow.S3FileSystem:
    """Connect with credentials from AWS's usual chain. The last two arguments only key the cache.

    Only AWS itself is asked for a bucket's region.
    """
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if endpoint_url is None:
        try:
            region = arrow.resolve_s3_region(bucket)
        except OSError:
            if region is None:
                raise
    scheme, _, host = (endpoint_url or "").rpartition("://")
    # The AWS library ends each upload with a checksum trailer, which other servers may refuse.
    omit_checksums = endpoint_url is not None and _CHECKSUM_SETTING not in os.environ
    with environment({_CHECKSUM_SETTING: "when_required"} if omit_checksums else {}):
        return arrow.S3FileSystem(
            region=region or "us-east-1",
            scheme=scheme or "https",
            endpoint_override=host.rstrip("/") or None,
            connect_timeout=_TIMEOUT_SECONDS,
            request_timeout=_TIMEOUT_SECONDS,
            allow_delayed_open=True,  # a small file is then one request
            background_writes=False,
        )
