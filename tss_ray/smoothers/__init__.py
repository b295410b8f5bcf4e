"""How a smoothed classifier randomises its input. Each smoother is registered here.

`base.py` is their interface, and `registry.py` chooses one. `additive.py` is the paper's. `steered.py` rotates at
random, with the maps in `rings.py` and `ring_basis.py`. `camera.py` views a frame through a random pose, within the
`field_of_view.py`.
"""

from tss_ray.smoothers.additive import AdditiveSmoother
from tss_ray.smoothers.base import Smoother, VoteSites
from tss_ray.smoothers.camera import CameraSmoother
from tss_ray.smoothers.registry import SMOOTHERS, parse_smoother, register_smoother, smoother_for
from tss_ray.smoothers.steered import SteeredSmoother

register_smoother(AdditiveSmoother)
register_smoother(SteeredSmoother)
register_smoother(CameraSmoother)

__all__ = ["SMOOTHERS", "Smoother", "VoteSites", "parse_smoother", "register_smoother", "smoother_for"]
