"""Reading YAML as people write it, without silent surprises, and writing it."""

import io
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
# Text pasted from a web page often has no-break spaces in its indentation and after its colons.
_LAYOUT_SPACES = re.compile(r"(?m)^[ \xa0]+|(?<=:)\xa0")


class _Resolver(VersionedResolver):
    """YAML 1.2's types, except that yes and no are booleans, and what may be a name stays text."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0] and _YES_OR_NO.fullmatch(value):
            return Tag(suffix="tag:yaml.org,2002:bool")
        if kind is ScalarNode and _MAY_BE_A_NAME.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def read_yaml(path: Path) -> Any:
    """The content of a job file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JOB_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the job file {path}: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_JOB_BYTES:
        raise InputError(f"{path} is over the job-file limit of 1 MiB; is it a job file?")
    text = decode_text(content, f"{path} is not valid YAML: it", more_encodings=["cp932"])  # for comments in Japanese
    text = _LAYOUT_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
    return parse_yaml(text, str(path))


def parse_yaml(text: str, where: str) -> Any:
    """The value of YAML text. `where` names the text in the InputError for a mistake."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Resolver
    try:
        root = yaml.compose(text)
        if root is None:
            return None
        _check_nodes(root, where)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{where}{line} is not valid YAML: {error.problem}{hint}") from None
    except InputError:
        raise
    except (YAMLError, RecursionError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise InputError(f"{where} is not valid YAML: {str(error).splitlines()[0]}") from None


def format_yaml(settings: dict[str, Any], sort_keys: bool = False) -> str:
    """Settings as YAML. Version 1.1 quotes `no` and writes `1.0e-05`, so that readers of either version agree."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    yaml.default_flow_style = False
    yaml.width = MAX_JOB_BYTES  # a path stays on one line
    yaml.representer.sort_base_mapping_type_on_output = sort_keys
    text = io.StringIO()
    yaml.dump(settings, text)
    return text.getvalue().removeprefix("%YAML 1.1\n---\n")


def _check_nodes(root: Node, where: str) -> None:
    """Refuse a document that expands too far, or that repeats a key."""
    pending = [root]
    visited = 0
    while pending:
        node = pending.pop()
        visited += 1
        if visited + len(pending) > _MAX_VALUES:
            raise InputError(f"{where} expands to more than {_MAX_VALUES:,} values")
        if isinstance(node, SequenceNode):
            pending += node.value
        elif isinstance(node, MappingNode):
            pending += [child for pair in node.value for child in pair]
            _check_keys(node)


def _check_keys(mapping: MappingNode) -> None:
    seen = set()
    for key, value in mapping.value:
        if not isinstance(key, ScalarNode):
            continue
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
    """Read a forgotten value as empty text, so that unlike a written null it removes nothing that is inherited."""
    if node.value == "":
        node.tag = _Resolver.DEFAULT_SCALAR_TAG
