"""The base of every settings section: frozen, strict about keys, and clear about what is wrong."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self, get_args, overload

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails

from tss_ray.errors import InputError
from tss_ray.storage import Place, S3Path, as_place


def _refuse_yes_and_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"needs a number, not {str(value).lower()}")
    return value


def _as_location(value: Any) -> Place:
    if not isinstance(value, str | os.PathLike | S3Path):
        raise ValueError("needs a path, or s3://BUCKET/PREFIX")
    expanded = as_place(os.path.expandvars(str(value)))
    return expanded if isinstance(expanded, S3Path) else Path(str(value))


Location = Annotated[Place, PlainValidator(_as_location), PlainSerializer(str, return_type=str)]
Number = Annotated[float, BeforeValidator(_refuse_yes_and_no)]
Whole = Annotated[int, BeforeValidator(_refuse_yes_and_no)]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, given: Any) -> Any:
        """A key left empty takes its default, and a choice may be in any case."""
        if not isinstance(given, Mapping):
            return given
        meant = {}
        for key, value in given.items():
            if (field := cls.model_fields.get(key)) is None:
                raise ValueError(f"unknown key {key!r}; {suggest(str(key), cls.model_fields)}")
            if value is not None or field.is_required():
                meant[key] = _as_chosen(value, _choices(field.annotation))
        return meant

    @classmethod
    def parse(cls, given: Any, section: str = "") -> Self:
        """Validate `given`, turning the first problem into an InputError that names the setting."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(_describe(error.errors()[0], section)) from None


class SourceSpec(Spec):
    """A section that may be written as its source alone, as in `data: mnist`."""

    source: str = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_source(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str | Path) else given


@contextmanager
def at_key(*keys: str) -> Iterator[None]:
    """Within a validator, makes a problem that key's, as pydantic does for a field."""
    try:
        yield
    except ValueError as error:
        cause = ValueError(_describe(error.errors()[0], "")) if isinstance(error, ValidationError) else error
        problem = InitErrorDetails(type="value_error", loc=keys, input=None, ctx={"error": cause})
        raise ValidationError.from_exception_data(keys[0], [problem]) from None


def _choices(annotation: Any) -> set[str]:
    return {annotation} if isinstance(annotation, str) else set().union(*map(_choices, get_args(annotation)))


def _as_chosen(value: Any, choices: set[str]) -> Any:
    if choices and isinstance(value, list):
        return [_as_chosen(each, choices) for each in value]
    return value.lower() if isinstance(value, str) and value.lower() in choices else value


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not among `known`."""
    choices = list(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"


@overload
def resolve_path(text: Path, base: Path) -> Path: ...
@overload
def resolve_path(text: str | S3Path, base: Path) -> Place: ...
def resolve_path(text: str | Place, base: Path) -> Place:
    """An S3 address or an absolute path, with `~` and `$NAME` expanded and a relative path taken from `base`."""
    expanded = os.path.expandvars(str(text))
    if isinstance(address := as_place(expanded), S3Path):
        if isinstance(text, Path):
            raise InputError(f"{address}: this setting takes a path on a disk, not an S3 address")
        return address
    path = Path(os.path.normpath(base.absolute() / Path(expanded).expanduser()))
    unset = re.match(r"\$\{?([A-Za-z_]\w*)", expanded)
    if unset and not path.exists():
        raise InputError(f"{text}: the environment variable {unset[1]} is not set")
    return path


def _describe(problem: Mapping[str, Any], section: str) -> str:
    where = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
    given = repr(problem["input"]) if isinstance(problem["input"], str | int | float | None) else "that"
    if problem["type"] == "value_error":
        text = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        text = "is missing"
    elif problem["type"] == "model_type":
        text = f"needs keys with values, not {given[:80]}"
    else:
        text = f"{problem['msg'].removeprefix('Input ')}, not {given[:80]}"
    return f"{where}: {text}" if where else text
