"""How to build a network's layers again, as plain data that a model file can carry."""

import json
from typing import Literal

from pydantic import Field, JsonValue

from tss_ray.spec import Spec


class LibraryOptions(Spec):
    """All that a file may pass to timm or torchvision. Their other arguments can read files or download."""

    img_size: tuple[int, int] | None = None
    image_size: int | None = None
    transform_input: bool | None = None
    aux_logits: bool | None = None
    init_weights: bool | None = None


class ArchitectureSpec(Spec):
    """Where a network's layers come from, and the files that are needed to build them."""

    kind: Literal["architecture", "timm", "torchvision", "hf", "python", "saved"]
    name: str  # for "python", FILE.py:FUNCTION among `files`; for "saved", the file that holds the whole model
    options: LibraryOptions = LibraryOptions()
    args: dict[str, JsonValue] | None = None  # of the function
    new_head: bool = False  # the code's last layer is replaced, to fit another number of classes
    files: dict[str, bytes] = Field(default_factory=dict, exclude=True, repr=False)  # by relative path

    @property
    def runs_code(self) -> bool:
        return self.kind in ("python", "saved")


def arguments_code(args: dict[str, JsonValue] | None) -> bytes:
    """The bytes that stand for a function's arguments in a model's digest."""
    return json.dumps(args, sort_keys=True).encode() if args else b""
