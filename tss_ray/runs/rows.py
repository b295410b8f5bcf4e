"""One image's result, as it is stored."""

from typing import Any

Row = dict[str, Any]

ERROR = "error"


def error_row(index: int, name: str, label: int | None, reason: str) -> Row:
    text = reason.encode("utf-8", "backslashreplace").decode()
    return {"index": index, "name": name, "label": label, "verdict": ERROR, "reason": text}
