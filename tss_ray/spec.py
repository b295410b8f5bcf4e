"""The base of every settings section: frozen, strict about keys, and clear about what is wrong."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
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
from upath import UPath

from tss_ray.errors import InputError
from tss_ray.storage import Place, as_place, is_remote


def _refuse_yes_and_no(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"needs a number, not {str(value).lower()}")
    return value


def _as_location(value: Any) -> Place:
    if not isinstance(value, str | os.PathLike | Place):
        raise ValueError("needs a path, or s3://BUCKET/PREFIX")
    expanded = as_place(os.path.expandvars(str(value)))
    return expanded if is_remote(expanded) else Path(str(value))


Location = Annotated[Place, PlainValidator(_as_location), PlainSerializer(str, return_type=str)]
Number = Annotated[float, BeforeValidator(_refuse_yes_and_no)]
Whole = Annotated[int, BeforeValidator(_refuse_yes_and_no)]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _as_meant(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """A key left empty takes its default, and a choice may be in any case. An unknown key hides no other fault."""
        if not isinstance(given, Mapping):
            return validate(given)
        meant, hints = {}, {}
        for key, value in given.items():
            if (field := cls.model_fields.get(key)) is None:
                hints[key] = suggest(str(key), cls.model_fields)
            elif value is not None or field.is_required():
                meant[key] = _as_chosen(value, _choices(field.annotation))
        if not hints:
            return validate(meant)
        problems = [_problem((), f"unknown key {key!r}; {hint}") for key, hint in hints.items()]
        try:
            validate(meant)
        except ValidationError as error:
            misspelt = [(hint.removeprefix("did you mean ").removesuffix("?"),) for hint in hints.values()]
            others = [each for each in error.errors() if each["type"] != "missing" or each["loc"] not in misspelt]
            problems += [_problem(each["loc"], _cause(each)) for each in others]
        raise ValidationError.from_exception_data(cls.__name__, problems)

    @classmethod
    def parse(cls, given: Any, section: str = "") -> Self:
        """Validate `given`, turning the first problem into an InputError that names the setting."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(_describe(error.errors()[0], section)) from None

    @classmethod
    def mistakes_in(cls, given: Any) -> list[str]:
        """One for each key of each section. A value that fits none of its forms has a problem for every form."""
        found: dict[Any, str] = {}
        try:
            cls.model_validate(given)
        except ValidationError as error:
            for problem in error.errors():
                place = problem["loc"][:2] if problem["loc"][1:] else (problem["loc"], _cause(problem))
                found.setdefault(place, _describe(problem, ""))
        return list(found.values())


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
        cause = _describe(error.errors()[0], "") if isinstance(error, ValidationError) else str(error)
        raise ValidationError.from_exception_data(keys[0], [_problem(keys, cause)]) from None


def _problem(place: tuple[int | str, ...], cause: str) -> InitErrorDetails:
    return InitErrorDetails(type="value_error", loc=place, input=None, ctx={"error": ValueError(cause)})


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
def resolve_path(text: str | UPath, base: Path) -> Place: ...
def resolve_path(text: str | Place, base: Path) -> Place:
    """An S3 address or an absolute path, with `~` and `$NAME` expanded and a relative path taken from `base`."""
    expanded = os.path.expandvars(str(text))
    if is_remote(address := as_place(expanded)):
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
    return f"{where}: {_cause(problem)}" if where else _cause(problem)


def _cause(problem: Mapping[str, Any]) -> str:
    given = repr(problem["input"]) if isinstance(problem["input"], str | int | float | None) else "that"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return "is missing"
    if problem["type"] == "model_type":
        return f"needs keys with values, not {given[:80]}"
    return f"{problem['msg'].removeprefix('Input ')}, not {given[:80]}"
