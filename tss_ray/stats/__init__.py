"""The statistics behind the certificates. Nothing here knows about images or networks, or imports torch.

- `confidence`: binomial bounds and tests for a fixed number of votes.
- `evidence`: e-processes, which test by betting and may be read after every round.
- `lattice`: the grid of cells over which one vote counts towards many e-processes.
- `laws`, `contrast_bounds`: the noise distributions and their Neyman–Pearson bounds.
"""
