"""Fetches a named set's file: whole and checksummed, or not at all."""

import logging
from collections.abc import Sequence

from tss_ray.errors import InputError, kind_of, one_line
from tss_ray.storage import Place, is_remote

log = logging.getLogger(__name__)


def download(target: Place, mirrors: Sequence[str], md5: str) -> Place:
    """`target`, fetched from the first mirror that has it intact unless it is there already."""
    if target.is_file():
        return target
    if is_remote(target):
        raise InputError(f"{target} is missing; put it there, or leave data.root out to have each machine download it")
    import pooch
    from requests import RequestException

    pooch.get_logger().setLevel(logging.WARNING)  # it prints past our terminal
    failures = []
    for url in (mirror + target.name for mirror in mirrors):
        log.info("Downloading %s", url)
        try:
            pooch.retrieve(url, f"md5:{md5}", target.name, target.parent)
            target.chmod(target.parent.stat().st_mode & 0o666)  # pooch leaves it private, even in a shared folder
            return target
        except RequestException as error:
            failures.append(f"{url}: {one_line(_root_cause(error), 120)}")
        except ValueError:
            failures.append(f"{url}: wrong checksum")
        except OSError as error:
            raise kind_of(error)(
                f"{target} is missing and cannot be downloaded there ({one_line(_root_cause(error), 120)}); "
                "set data.root or $TSS_DATA to a folder that has it, or to one that can be written"
            ) from None
    raise InputError(
        f"{target} is missing and could not be downloaded ({'; '.join(failures)}); "
        "put it there, or set data.root or $TSS_DATA to a folder that has it"
    )


def _root_cause(error: BaseException) -> BaseException:
    """The first error of a chain, such as "Connection refused", which the libraries wrap in lines of their own."""
    return _root_cause(error.__context__) if error.__context__ else error
