"""One image's result, as it is stored."""

from typing import Any

import pyarrow as pa

Row = dict[str, Any]

ERROR = "error"
SCHEMA = pa.schema(
    [
        ("index", pa.int64()),
        ("name", pa.string()),
        ("label", pa.int64()),
        ("prediction", pa.int64()),
        ("verdict", pa.string()),
        ("reason", pa.string()),
        ("radius", pa.float64()),
        ("witness", pa.string()),  # JSON
        ("samples", pa.int64()),
        ("seconds", pa.float64()),
        ("target", pa.int64()),  # the class that the verdict is about
        ("plain_prediction", pa.int64()),
        ("model_seconds", pa.float64()),
        ("digest", pa.string()),  # of the stored image
        ("win_rates", pa.list_(pa.struct([("at", pa.float64()), ("wins", pa.int64()), ("votes", pa.int64())]))),
        ("picture", pa.binary()),  # these two for refuted images only
        ("witness_picture", pa.binary()),
    ]
)


def error_row(index: int, name: str, label: int | None, reason: str) -> Row:
    text = reason.encode("utf-8", "backslashreplace").decode()
    return {"index": index, "name": name, "label": label, "verdict": ERROR, "reason": text}
