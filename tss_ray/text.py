"""From the bytes of a user's text file to its text."""

import math
import re

from charset_normalizer import from_bytes

from tss_ray.errors import InputError

_BREAK = re.compile(r"[\r\n]")


def decode_text(content: bytes, name: object, *also: str) -> str:
    """UTF-8, UTF-16, Windows-1252 or an encoding in `also`. Else an InputError that starts with `name`."""
    wide = b"\0" in content  # nearly any bytes pass for UTF-16, so it must show a line break too
    likely = ["utf_16", "utf_16_le", "utf_16_be"] if wide else ["utf_8", "cp1252", *also]
    found = from_bytes(content, cp_isolation=likely, threshold=math.inf, preemptive_behaviour=False)
    readings = [each for each in found if "\0" not in str(each) and (not wide or each.bom or _BREAK.search(str(each)))]
    if not readings:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    # Not the library's own ranking: on a few short lines it takes UTF-8's "30°" for Windows-1252's "30Â°".
    return str(min(readings, key=lambda each: likely.index(each.encoding)))
