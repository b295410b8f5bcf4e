"""The steered certificate (docs/steered-certificate.md). Start at `method.py`.

It is the pooled certificate with other loss lower bounds. `orbit`, `cells`, `anchors` and `anchor_test` prove.
`schedule` only chooses where to vote and what to bet on.
"""
