"""Bilinear sampling under a pose: source points, visible pixels, and the cells that a moving source point meets.

`down` and `right` are a point's position within its cell, from 0 to 1. There the image has the value
top_left + slope_y·down + slope_x·right + twist·down·right, so `twist` is its mixed second derivative.
"""
