"""A job that an earlier release submitted is sent again by its name. tests/cluster runs uploads on real clusters."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import pytest

import tss_ray as tss
from support.format_1 import assert_rows_kept, assert_same_rows, expected
from support.jobs import run_tss


class JobsApi(BaseHTTPRequestHandler):
    """Ray's Jobs API for a cluster that has no jobs, and keeps what it is sent."""

    def do_GET(self):
        if self.path == "/api/version":
            self.answer({"ray_version": version("ray")})
        elif self.path == "/api/jobs/":
            self.answer([])
        else:
            self.send_error(404)

    def do_PUT(self):
        self.server.upload = zipfile.ZipFile(io.BytesIO(self.body()))
        self.answer({})

    def do_POST(self):
        name = json.loads(self.body())["submission_id"]
        self.answer({"job_id": name, "submission_id": name})

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, content):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.fixture
def cluster():
    with HTTPServer(("127.0.0.1", 0), JobsApi) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_submission_is_resumed_by_its_name(home, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TSS_CACHE", str(home / "cache"))
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    before = tss.load("runs/pooled")

    address = f"http://127.0.0.1:{cluster.server_port}"
    status, output = run_tss("submit", "--resume", "certify-pooled-0a1b2c", "--detach", "--address", address)
    assert status == 0, output

    cluster.upload.extractall(tmp_path / "upload")
    after = tss.run(tmp_path / "upload" / "job.yaml", ["engine=local"])
    assert_same_rows(after, expected("pooled")["finished"])
    assert_rows_kept(before, after)
