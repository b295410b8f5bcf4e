import io
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support.requirements import unavailable
from tss_ray.results import KINDS
from tss_ray.runs.threat_rows import RECORDS_ITS_END
from tss_ray.runs.writer import RunWriter, write_manifest

TESTS = Path(__file__).parents[1]
FIXTURES = {"certify": "runs/format-1", "attack": "commands/attack/format-1", "tune": "commands/tune/study-format-1"}
QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
QUICK_POLLS = "{ const set = setTimeout; setTimeout = (call, wait) => set(call, call.name == 'follow' ? 100 : wait) }"


class Stored:
    """Writes runs through the product's own store, without a model."""

    hostile = '</script><img src=x onerror="alert(1)"><b>&amp; |a_b| $x$ \\ 100% [1]*'

    # Written by a release that stored longer limits. Never regenerate it.
    cameras = json.loads((TESTS / "dashboards/camera-list-format-1.json").read_text(encoding="utf-8"))

    def __init__(self, root):
        self.root = root

    def copy(self, kind, name):
        return Path(shutil.copytree(TESTS / FIXTURES[kind], self.root / name))

    def certification(self, name, rows, selected=None, job=None, **changes):
        manifest = json.loads((TESTS / "runs/format-1/run.json").read_text())
        selected = selected or len(rows)
        manifest |= {"selection": {"start": 0, "stop": selected, "step": 1}, "pilot": None, "class_names": None}
        manifest |= {"state": "finished" if len(rows) == selected else "running", **changes}
        manifest["job"] |= job or {}
        with RunWriter.locked(self.root / name, KINDS["certify"].SCHEMA) as store:
            store.write_manifest(manifest)
        self.add(self.root / name, rows)
        return self.root / name

    def attacked(self, witness=None, name="run"):
        """A certified image, and an attack on it that has stored no comparison yet."""
        out = self.certification(name, [self.row(0, digest="d")])
        self.attack_on(out, f"{name}/attack", witness)
        return out

    def attack_on(self, out, name, witness=None):
        """On the first image of that certification."""
        manifest, attack = json.loads((out / "run.json").read_text()), self.copy("attack", name)
        shutil.rmtree(attack / "results")
        fingerprint = json.loads((attack / "run.json").read_text())["fingerprint"] | manifest["fingerprint"]
        fingerprint["attack"]["sets"] = [manifest["job"]["threat"]]
        kept = {key: manifest.get(key) for key in ("job", "selection", "description")}
        self.edit(attack, **kept, fingerprint=fingerprint, certification=None)
        breaks = [{"model": "smoothed", "method": "pgd", "sets": [0], "witness": witness}] if witness else []
        self.add(attack, [self.row(0, "broken" if witness else "held", breaks=breaks, digest="d")], "attack")
        return attack

    def camera_list(self, name, rows, command="certify", **job):
        """A list of ten threats on the same images, of which `shift` has begun if there are rows."""
        manifest = json.loads((TESTS / "runs/format-1/run.json").read_text())
        threats, fingerprint = self.cameras["threats"], manifest["fingerprint"]
        job = manifest["job"] | {"radius": None} | job
        if rows:
            own = {"job": job | {"threat": threats["shift"]}, "fingerprint": fingerprint | {"threat": threats["shift"]}}
            self.certification(f"{name}/threats/shift", rows, description=self.cameras["description_of_shift"], **own)
        manifest |= {"kind": f"{command} with threats", "state": "running", "description": self.cameras["description"]}
        manifest[RECORDS_ITS_END] = True
        manifest["job"] = {"threats": threats} | {key: each for key, each in job.items() if key != "threat"}
        manifest["fingerprint"] = {key: fingerprint[key] for key in ("model", "preprocessing", "noise")}
        manifest["selection"]["stop"] = max(len(rows), 1)
        out = self.root / name / ("attack" if command == "attack" else "")
        out.mkdir(parents=True, exist_ok=True)
        write_manifest(out, manifest)
        return out

    def add(self, out, rows, kind="certify"):
        with RunWriter.locked(out, KINDS[kind].SCHEMA) as store:
            store.add(rows)
            store.flush()

    def edit(self, out, **changes):
        manifest = json.loads((out / "run.json").read_text()) | changes
        with RunWriter.locked(out, KINDS[manifest["kind"]].SCHEMA) as store:
            store.write_manifest(manifest)

    def row(self, index, verdict="certified", **changes):
        label = index % 3
        row = {"index": index, "name": f"img{index}.png", "label": label, "verdict": verdict}
        if verdict == "error":
            return row | {"reason": "cannot be read"} | changes
        row |= {"prediction": label, "plain_prediction": label, "target": label, "samples": 100 + index, "seconds": 0.5}
        row["radius"] = 10.0 if verdict == "certified" else 2.5
        row["win_rates"] = [{"at": -8.0, "wins": 300, "votes": 300}, {"at": 7.5, "wins": index % 100, "votes": 100}]
        if verdict == "refuted":
            row |= {"witness": '{"rotation":7.5}', "reason": "class 2 beats it at the witness"}
            row |= {"picture": _picture("PNG"), "witness_picture": _picture("JPEG")}
        return row | changes


def _picture(kind):
    file = io.BytesIO()
    Image.new("L", (8, 8), 128).save(file, kind)
    return file.getvalue()


@pytest.fixture
def stored(tmp_path):
    return Stored(tmp_path)


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop, which other modules' tests need
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        unavailable("the report's tests need chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET_CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a file or an address. The test fails on any complaint of the page, or a request for anything else."""
    context, faults = browser.new_context(viewport={"width": 1200, "height": 800}), []
    context.set_default_timeout(60_000)
    context.add_init_script(QUICK_POLLS)

    def open_page(place):
        address = place.as_uri() if isinstance(place, Path) else place
        own = (address, "data:", "blob:")
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(address)
        page.wait_for_selector("body[data-drawn]", state="attached")
        return page

    yield open_page
    context.close()
    assert faults == []
