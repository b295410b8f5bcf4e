"""Lower and upper bounds on each warped pixel's derivative in time, over a step of a rotation or a scaling.

The derivative is the source point's velocity times the image's gradient there. In each cell that the point can meet,
it is taken at the middle of the point's box, and widened by the most that either factor can change within the box.
docs/pooled-certificate.md, "The speed bound", has the formula.
"""
