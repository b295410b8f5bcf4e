"""The images that users bring: listed on the driver, read wherever they are certified.

`source.py` is every reader's interface, `opening.py` chooses a reader, and `spec.py` is the job's `data` section.
"""

from tss_ray.data.opening import open_source
from tss_ray.data.source import Source
from tss_ray.data.spec import DataSpec

__all__ = ["DataSpec", "Source", "open_source"]
