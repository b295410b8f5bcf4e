"""`tss bench`: each speed claim as a ratio to a baseline that is measured in the same run.

The work starts at `cli.bench`, which calls each part's `measure` and prints the `figures` that it yields.

- `kernels` times each kernel against its version in `plain` torch.
- `certificates` times a job's certificates against bare forward passes, and against the paper's method.
- `own_work` times, for that job, a vote's input and the rest of an image's work against one such pass.
- `free_votes` measures each method's own work, with votes that cost nothing.
- `free_model` measures the platform's own work, with a model that costs nothing.
- `actors` compares two Ray actors with one.
- `machine` describes the hardware, and times the command's start-up.
"""
