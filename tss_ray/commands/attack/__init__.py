"""`tss attack`: the attacks of Li et al. (2021), accuracy under corruptions, and a check on certificates.

The work starts at `command`, which runs the attack of `task`, and then the measurement.

- `worker` turns each image into a row, and `rows` has the columns and the summary.
- `methods` searches for a point of the threat at which the model fails, moving within `space`.
- `target` is the classifier under attack. It casts the search's votes, and confirms what the search finds.
- `comparison` sets the attack beside a certification, and `broken` tells a certification what attacks have broken.
- `measurement` classifies images as `software` changes them. It is stored apart, and has no say in any of the above.

Opening a run imports `rows` and `broken`, so they, and this file, import no torch.
"""
