"""From the bytes of a user's text file to its text."""

import contextlib
from collections.abc import Sequence

from tss_ray.errors import InputError

# Left to choose among all that it knows, a detector takes a few short lines for the wrong code page.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def decode_text(content: bytes, name: object, more_encodings: Sequence[str] = ()) -> str:
    """Decode UTF-8, UTF-16, Windows-1252 or one of `more_encodings`. `name` starts the message of a refusal."""
    import chardet  # here, so that commands that read no text start sooner

    detected = chardet.detect(content, include_encodings=[*_ENCODINGS, *more_encodings], max_bytes=len(content) + 1)
    with contextlib.suppress(UnicodeError):
        if detected["encoding"]:
            text = content.decode(detected["encoding"])
            if "\0" not in text:  # a NUL is the mark of a damaged file
                return text
    raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
