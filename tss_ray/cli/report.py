"""`tss report`: write the runs' page or tables, or serve the page."""

import contextlib
import os
from pathlib import Path

from tss_dashboards.markup import MARKUPS
from tss_dashboards.page import content, page
from tss_dashboards.report import sections
from tss_dashboards.server import HOST, Reading, ReportServer
from tss_ray.cli.report_runs import find_runs
from tss_ray.errors import InputError
from tss_ray.runs.overwriting import refuse_to_overwrite
from tss_ray.runs.reader import MANIFEST
from tss_ray.storage import as_place, save
from tss_ray.wording import printable

DEFAULT_NAME = "report.html"


def write_or_serve(outs: list[str], output: Path | None, watch: bool, port: int) -> None:
    if watch and output:
        raise InputError("--watch serves the page and writes no file; leave out either it or --output")
    if port and not watch:
        raise InputError("--port belongs to --watch")
    if not watch:
        print(f"Report: {printable(str(write_report(outs, output)))}")
        return
    with watching(outs, port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"Report: {server.url} (Ctrl-C stops it)", flush=True)
        server.serve_forever()


def write_report(outs: list[str], output: Path | None = None) -> Path:
    """Write the page, or the tables where `output` ends in .md or .tex. Returns the file."""
    if output:
        output = output.expanduser()
        output = output / DEFAULT_NAME if os.path.isdir(output) else output  # noqa: PTH112 (this one never raises)
    ending = output.suffix.lower().removeprefix(".") if output else "html"
    if ending not in ("html", "htm", *MARKUPS):
        raise InputError(f"--output: cannot tell how to write {output}; end it in .html, .md or .tex")
    if output and ":/" in str(output) and not output.drive:
        raise InputError(f"--output: {output} must be a local file, not an address")
    runs, absent = find_runs(outs)
    if absent:
        raise InputError(f"{absent[0]} is not a run: it has no {MANIFEST}, nor has its attack or tune folder")
    if output:
        for run in runs:
            refuse_to_overwrite(output, run.job, as_place(run.out))
    report = sections(runs)
    text = MARKUPS[ending].document(report) if ending in MARKUPS else page(content(report))
    path = (output or _default_folder(runs[0].out) / DEFAULT_NAME).absolute()
    save(path, text.encode(), "choose another --output")
    return path


def watching(outs: list[str], port: int) -> ReportServer:
    runs, _ = find_runs(outs)  # a damaged run is reported here, before there is a page

    def read() -> Reading:
        nonlocal runs
        try:
            runs, absent = find_runs(outs)
        except (InputError, OSError) as error:
            return Reading(runs, [f"The figures below may be out of date: {error}"])
        return Reading(runs, [f"No run has begun in {out}. It will appear here when it does." for out in absent])

    try:
        return ReportServer(read, port)
    except OSError as error:
        raise InputError(f"--port: cannot listen on {HOST}:{port}: {error.strerror}; 0 takes a free port") from None


def _default_folder(out: str) -> Path:
    return Path(out) if "://" not in out and os.access(out, os.W_OK) else Path.cwd()
