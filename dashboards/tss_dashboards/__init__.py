"""Stored runs as a report. It is given plain data, and needs neither the model nor the images.

A report is made in three steps:

1. The command line reads each run as a `runs.RunData`.
2. `report.sections` turns those into sections of `blocks`: notes, tables and charts. `certification`, `attack`,
   `tuning`, `threat_list` and `comparison` each make one kind of section, from blocks that the other modules share.
3. `page` writes the sections as HTML, `markup` as Markdown or LaTeX, and `server` serves the page while runs go on.
"""
