"""YAML as people write it, read without silent surprises."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from tss_ray.errors import InputError
from tss_ray.text import decode_text

MAX_JOB_BYTES = 2**20
_MAX_VALUES = 200_000  # a few nested aliases can stand for billions

_YES_OR_NO = re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")
# Such as 007, 1e3 or 2024-05-01. As text it is kept where a name is wanted, and read where a number is.
_MAY_BE_A_NAME = re.compile(r"[-+]?(0[\d_o]+|[\d_]+[eE].+|[\d_.]+[eE]\d+|\.?_.*)|[-+]\.\d.*|\d{4}-.+|.*:.*|[yYnN]")


class _Resolver(VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0] and _YES_OR_NO.fullmatch(value):
            return Tag(suffix="tag:yaml.org,2002:bool")
        if kind is ScalarNode and _MAY_BE_A_NAME.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JOB_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the job file {path}: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_JOB_BYTES:
        raise InputError(f"{path} is over the job-file limit of 1 MiB; is it a job file?")
    # Mac Roman has every byte, so a comment in any code page does no harm.
    text = decode_text(content, f"{path} is not valid YAML: it", "mac_roman")
    # Text pasted from a web page is often indented with no-break spaces.
    return parse_yaml(re.sub(r"(?m)^[ \xa0]+|(?<=:)\xa0", lambda spaces: " " * len(spaces[0]), text), str(path))


def parse_yaml(text: str, where: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Resolver
    try:
        root = yaml.compose(text)
        _check_nodes(root, where)
        return root and yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{where}{line} is not valid YAML: {error.problem}{hint}") from None
    except InputError:
        raise
    except (YAMLError, RecursionError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise InputError(f"{where} is not valid YAML: {str(error).splitlines()[0]}") from None


def _check_nodes(root: Node | None, where: str) -> None:
    pending, count = [root], 0
    while pending:
        node, count = pending.pop(), count + 1
        if count + len(pending) > _MAX_VALUES:
            raise InputError(f"{where} expands to more than {_MAX_VALUES:,} values")
        if isinstance(node, SequenceNode):
            pending += node.value
        elif isinstance(node, MappingNode):
            pending += [each for pair in node.value for each in pair]
            _check_keys(node)


def _check_keys(mapping: MappingNode) -> None:
    seen = set()
    for key, value in (pair for pair in mapping.value if isinstance(pair[0], ScalarNode)):
        if key.style is None and value.value == "":  # {limit:} is an empty key, though YAML 1.2 wants a space
            key.value = key.value.removesuffix(":")
        if key.value in seen:  # the library looks for these only where there is no `<<`
            raise MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
        seen.add(key.value)
        if key.value == "require":
            _keep_empty(value)
        if key.value in ("threat", "require") and isinstance(value, MappingNode):
            for _, inner in value.value:
                _keep_empty(inner)


def _keep_empty(node: Node) -> None:
    """A forgotten value becomes empty text, so that unlike a written null it removes nothing that is inherited."""
    if node.value == "":
        node.tag = _Resolver.DEFAULT_SCALAR_TAG
