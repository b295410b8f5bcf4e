"""`tss demo`: a model, its weights and a job file, made from nothing but what is installed.

`setup.set_up` copies `job.yaml` to a folder and trains its model. The command then certifies that job like any other.
"""
