"""From requests for votes to counts: the only place where images, noise, batches and devices meet.

A certificate asks a `Voter` (`votes`). `model_voter` cuts that into requests (`sample_requests`), `loop` gathers those
of many images, and `rounds` runs them through the model together, each with its own noise (`streams`).
"""
