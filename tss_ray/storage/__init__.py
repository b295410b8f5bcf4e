"""Where files live: on a disk, or on S3. A `Place` has the methods of `pathlib.Path` in both cases."""

from tss_ray.storage.claims import claimed
from tss_ray.storage.contents import arrow_source, local_copy, read_whole, save, version_of, write_whole, writing
from tss_ray.storage.places import Place, as_place, is_remote, remote_entries

__all__ = [
    "Place",
    "arrow_source",
    "as_place",
    "claimed",
    "is_remote",
    "local_copy",
    "read_whole",
    "remote_entries",
    "save",
    "version_of",
    "write_whole",
    "writing",
]
