"""`tss demo`: a model, its weights and a job file, made from nothing but what is installed."""
