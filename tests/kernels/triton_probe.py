"""Run by test_triton.py in a process of its own, because Triton reads TRITON_INTERPRET once, at import."""

import json
import sys
from importlib import import_module
from pkgutil import iter_modules

from tss_ray.system.process import tune_process

SHAPES = [(1, 2, 2), (1, 12, 12), (3, 9, 14), (2, 17, 8), (5, 4, 3)]
VIEWS = [(0.1, 250_000.123, (13, 21)), (1.3, 0.123, (9, 1))]  # a deviation, a shift and a size


def interpret():
    """Print each case's deviations, with the kernels run on the CPU by Triton's interpreter."""
    import numpy as np
    import torch

    from tss_kernels import geometry, selfcheck, spline_warp, trial_launch, warp

    value = torch.zeros(1, dtype=torch.float64)
    trial_launch.increment(value)
    assert value.item() == 1

    found = [
        selfcheck.deviations("triton", "cpu", is_rotation, shape) for shape in SHAPES for is_rotation in (True, False)
    ]
    images = torch.rand(3, 2, 7, 9, generator=torch.Generator().manual_seed(0))
    poses = geometry.rotation_poses([10, -70, 133])
    one_a_pose = warp(images, poses, True, "triton") - warp(images, poses, True, "numba")
    matrices = np.random.default_rng(0).normal(scale=100, size=(2, 2, 3))
    one_a_matrix = spline_warp(images[:2], matrices, "triton") - spline_warp(images[:2], matrices, "numba")
    batches = {"warp": one_a_pose.abs().max().item(), "spline warp": one_a_matrix.abs().max().item()}
    print(json.dumps([*found, batches, *map(view_deviation, VIEWS)]))


def view_deviation(case):
    """The largest error of any pixel, relative to that pixel, on a frame that spans many powers of ten."""
    import numpy as np
    import torch

    from tss_kernels import gaussian_view, reference

    deviation, shift, size = case
    frames = (10 ** np.random.default_rng(0).uniform(-15, 15, (1, 1, 37, 23))).astype(np.float32)
    views = (np.array([0]), np.array([[[2.9, 1.3, shift], [-1.2, 3.1, -shift]]]), np.array([deviation]), size)
    found = gaussian_view(torch.from_numpy(frames), *views, "triton").numpy()
    return {"gaussian view": abs(found / reference.gaussian_view(frames.astype(float), *views) - 1).max()}


def all_kernels():
    """Every function named `*_kernel`, in any operation's Triton form or in the trial launch."""
    from tss_kernels import ops, trial_launch

    modules = [import_module(f"{ops.__name__}.{each.name}.gpu") for each in iter_modules(ops.__path__)]
    modules.append(trial_launch)
    return [each for module in modules for name, each in vars(module).items() if name.endswith("_kernel")]


def compile_for(architecture):
    """Compile each kernel's variants for a card, which need not be present."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from tss_kernels.ops.affine_warp.gpu import affine_kernel
    from tss_kernels.ops.gaussian_view.gpu import view_kernel
    from tss_kernels.ops.interpolation_errors.gpu import POINT_BLOCK
    from tss_kernels.ops.spline_warp.gpu import spline_kernel
    from tss_kernels.ops.warp.gpu import warp_kernel
    from tss_kernels.shared.bilinear.gpu import BLOCK

    integers = {"image_stride", "points", "planes", "axes", "channels", "height", "width", "size", "length", "stride"}
    integers |= {"view_height", "view_width"}
    # Triton turns an integer argument of 1 into a constant, so gray images get a build of their own.
    variants = [
        {"is_rotation": True, "channels": 1, "planes": 1, "axes": 1, "stride": 1, "view_height": 1, "view_width": 1},
        {"is_rotation": True},
        {"is_rotation": False},
    ]
    for kernel in all_kernels():
        pixels = {"image", "images", "noise"}
        if kernel in (warp_kernel, affine_kernel, spline_kernel, view_kernel):
            pixels.add("out")
        for variant in variants:
            values = {"block": BLOCK, "point_block": POINT_BLOCK, **variant}
            constants = {name: value for name, value in values.items() if name in kernel.arg_names}
            kinds = dict.fromkeys(pixels, "*fp32") | dict.fromkeys(integers, "i32") | {"sources": "*i64"}
            kinds |= dict.fromkeys(constants, "constexpr")
            signature = {name: kinds.get(name, "*fp64") for name in kernel.arg_names}
            triton.compile(ASTSource(kernel, signature, constants), target=GPUTarget("cuda", architecture, 32))


if __name__ == "__main__":
    tune_process()
    interpret() if sys.argv[1] == "interpret" else compile_for(int(sys.argv[1]))
