"""One folder for each operation, and the same four files in each, beside any helpers of its own.

- `__init__.py`: the public function. It checks the arguments and calls one of the two fast forms.
- `reference.py`: plain float64 NumPy. Read it first: it is the definition that the fast forms are tested against.
- `cpu.py`: Numba. Single-threaded and free of the GIL, because the callers run one image a core.
- `gpu.py`: the Triton kernel and its launcher. It is imported on first use, because Triton exists on Linux only.

Triton kernels compute in float64, so one rounding allowance serves every device. They use no atomics, so results
repeat bit for bit. Real numbers reach them in tensors, because Triton narrows scalar arguments to float32.

φ is the warped image as a function of the warp's parameters.
"""
