"""The base of every settings section: frozen, strict about keys, and clear about what is wrong."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, overload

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
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticKnownError
from upath import UPath

from tss_ray.errors import InputError
from tss_ray.spec_messages import describe_error
from tss_ray.storage import Place, as_place, is_remote


def _refuse_boolean(error_type: Literal["float_type", "int_type"]) -> BeforeValidator:
    """A validator that keeps YAML's `yes` from passing for the number 1."""

    def validate(value: Any) -> Any:
        if isinstance(value, bool):
            raise PydanticKnownError(error_type)
        return value

    return BeforeValidator(validate)


def _as_location(value: Any) -> Place:
    """A path on a disk keeps its `$NAME` until it is resolved."""
    if not isinstance(value, str | os.PathLike | UPath):
        raise ValueError("needs a path, or s3://BUCKET/PREFIX")
    expanded = as_place(os.path.expandvars(str(value)))
    return expanded if is_remote(expanded) else Path(str(value))


Location = Annotated[Place, PlainValidator(_as_location), PlainSerializer(str, return_type=str)]
Number = Annotated[float, _refuse_boolean("float_type")]
Whole = Annotated[int, _refuse_boolean("int_type")]


class Spec(BaseModel):
    """A section of settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _as_meant(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """A key left empty takes its default, and a choice may be in any case. An unknown key hides no other fault."""
        if not isinstance(given, Mapping):
            return validate(given)
        known = {}
        unknown = []
        for key, value in given.items():
            field = cls.model_fields.get(key)
            if field is None:
                unknown.append(key)
            elif value is not None or field.is_required():
                known[key] = _lowercase_choices(value, _choices(field.annotation))
        if not unknown:
            return validate(known)
        errors = [_value_error((), f"unknown key {key!r}; {suggest(str(key), cls.model_fields)}") for key in unknown]
        try:
            validate(known)
        except ValidationError as failure:
            misspelt = [(_closest(str(key), cls.model_fields),) for key in unknown]
            for error in failure.errors():
                if error["type"] != "missing" or error["loc"] not in misspelt:
                    errors.append(_moved_under((), error))
        raise ValidationError.from_exception_data(cls.__name__, errors)

    @classmethod
    def parse(cls, given: Any, section: str = "") -> Self:
        """Validate `given`, turning the first problem into an InputError that names the setting."""
        try:
            return cls.model_validate(given)
        except ValidationError as failure:
            raise InputError(describe_error(failure.errors()[0], section)) from None

    @classmethod
    def mistakes_in(cls, given: Any) -> list[str]:
        """A message for each faulty key of each section. Pydantic has an error for every form that a value may take."""
        messages: dict[Any, str] = {}
        try:
            cls.model_validate(given)
        except ValidationError as failure:
            for error in failure.errors():
                message = describe_error(error)
                section_and_key = error["loc"][:2]
                messages.setdefault(section_and_key if len(section_and_key) == 2 else message, message)
        return list(messages.values())


class SourceSpec(Spec):
    """A section that may be written as its source alone, as in `data: mnist`."""

    source: str = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_source(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str | Path) else given


@contextmanager
def at_key(*keys: str) -> Iterator[None]:
    """Within a validator, report an error in the block as that key's, as pydantic does for a field."""
    try:
        yield
    except ValidationError as failure:
        raise ValidationError.from_exception_data(keys[0], [_moved_under(keys, failure.errors()[0])]) from None
    except ValueError as error:
        raise ValidationError.from_exception_data(keys[0], [_value_error(keys, str(error))]) from None


def _value_error(keys: tuple[str, ...], cause: str) -> InitErrorDetails:
    return InitErrorDetails(type="value_error", loc=keys, input=None, ctx={"error": ValueError(cause)})


def _moved_under(keys: tuple[str, ...], error: ErrorDetails) -> InitErrorDetails:
    """The same error, in the form in which it can be raised again, with `keys` before its own."""
    location = (*keys, *error["loc"])
    return InitErrorDetails(type=error["type"], loc=location, input=error["input"], ctx=error.get("ctx", {}))


def _choices(annotation: Any) -> set[str]:
    """The strings of every `Literal` in an annotation."""
    if isinstance(annotation, str):
        return {annotation}
    return {choice for argument in get_args(annotation) for choice in _choices(argument)}


def _lowercase_choices(value: Any, choices: set[str]) -> Any:
    if choices and isinstance(value, list):
        return [_lowercase_choices(item, choices) for item in value]
    return value.lower() if isinstance(value, str) and value.lower() in choices else value


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not among `known`."""
    choices = list(known)
    closest = _closest(word, choices)
    return f"did you mean {closest}?" if closest else f"choose from {', '.join(choices)}"


def _closest(word: str, known: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(word.lower(), list(known), n=1)
    return matches[0] if matches else None


@overload
def resolve_path(text: Path, base: Path) -> Path: ...
@overload
def resolve_path(text: str | UPath, base: Path) -> Place: ...
def resolve_path(text: str | Place, base: Path) -> Place:
    """An S3 address or an absolute path, with `~` and `$NAME` expanded and a relative path taken from `base`."""
    expanded = os.path.expandvars(str(text))
    place = as_place(expanded)
    if is_remote(place):
        if isinstance(text, Path):
            raise InputError(f"{place}: this setting takes a path on a disk, not an S3 address")
        return place
    path = Path(os.path.normpath(base.absolute() / place.expanduser()))
    unset = re.match(r"\$\{?([A-Za-z_]\w*)", expanded)
    if unset and not path.exists():
        raise InputError(f"{text}: the environment variable {unset[1]} is not set")
    return path
