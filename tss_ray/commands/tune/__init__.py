"""`tss tune`: a search for the noise that certifies most validation images (docs/tuning.md). It needs no Ray.

The work starts at `driver.run_study`. The trials run one at a time in `local`, or on Ray Tune in `cluster.tune`.

- `preparation` opens and checks the model and the `validation` images.
- `space` proposes noises, from a grid or from Optuna's `sampler`. `default_space` serves a job that lists none.
- `trial` certifies the validation images under one noise, and `trained` first trains a model for it, if asked.
- `study` records the trials' reports, and stops the poor ones by `halving`.
- `worker_check` tells a faulty worker from a faulty trial.
- `rows` has the columns and the summary, and `folder` the other stored files.

Opening a run imports `rows`, so it, and this file, import no torch.
"""
