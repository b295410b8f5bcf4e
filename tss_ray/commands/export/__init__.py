"""A smoothed classifier as a file that runs without this package (docs/shipping.md)."""

from tss_ray.commands.export.export import export_classifier

__all__ = ["export_classifier"]
