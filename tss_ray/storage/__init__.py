"""Where files live: on a disk, or on S3."""

from tss_ray.storage.claims import claimed
from tss_ray.storage.places import Place, as_place, local_copy, read_whole, save, write_whole, writing
from tss_ray.storage.s3 import S3Path

__all__ = ["Place", "S3Path", "as_place", "claimed", "local_copy", "read_whole", "save", "write_whole", "writing"]
