"""A disk or an S3 server that fails is no mistake of the user's. The server here is a mock on loopback."""

import errno
import http.server
import os
import threading
from pathlib import Path

import pytest

import tss_ray as tss
from support.jobs import write_job
from tss_ray.cli import main
from tss_ray.data.source import reading
from tss_ray.demo.setup import set_up
from tss_ray.errors import RunError, StorageError
from tss_ray.storage import as_place, local_copy, s3, s3_requests, save

OBJECT = as_place("s3://bucket/object")


class Server(http.server.ThreadingHTTPServer):
    """It holds one object. It answers with each of `errors` first, and with `lasting` for good."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.content, self.errors, self.lasting, self.heard = b"", [], None, []


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        server, status, body = self.server, 200, b""
        server.heard.append(self.headers)
        given = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if error := server.errors.pop() if server.errors else server.lasting:
            status, body = error[0], f"<Error><Code>{error[1]}</Code></Error>".encode()
        elif self.command == "PUT":
            server.content = given
        else:
            body = server.content
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Server() as server:
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "TSS_CACHE": str(tmp_path / "cache"),
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(s3_requests, "_FIRST_PAUSE_SECONDS", 0.01)
        monkeypatch.setattr(s3_requests, "_DOWN_SINCE", {})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def failing_with(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(
    ("number", "kind"),
    [(errno.ENOSPC, RunError), (errno.EDQUOT, RunError), (errno.EIO, RunError), (errno.EACCES, tss.InputError)],
)
def test_a_failed_write_blames_the_right_party_and_keeps_the_old_file(tmp_path, monkeypatch, number, kind):
    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", failing_with(number))
    with pytest.raises(kind, match=f"cannot write to .*{os.strerror(number)}"):
        save(tmp_path / "file", b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_full_disk_ends_any_command_with_one_line_and_status_1(tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit, match=r"^1$"):
        main.main(check=failing_with(errno.ENOSPC))
    assert capsys.readouterr().err == "Error: [Errno 28] No space left on device\n"
    monkeypatch.setattr(os, "fsync", failing_with(errno.ENOSPC))
    with pytest.raises(RunError, match="No space left"):
        set_up(tmp_path, print)


def test_a_run_that_the_disk_cannot_read_is_not_called_damaged(tmp_path, monkeypatch):
    out, usual = tss.run(write_job(tmp_path, 2, batch_size=64, channels_last=True)).out, Path.read_bytes
    for ending in (".json", ".parquet"):
        monkeypatch.setattr(
            Path,
            "read_bytes",
            lambda path, bad=ending: (failing_with(errno.EIO) if path.suffix == bad else usual)(path),
        )
        with pytest.raises(RunError, match="Input/output error"):
            tss.load(out)


@pytest.mark.slow
def test_a_short_outage_is_waited_out(server):
    server.errors = [(503, "SlowDown")] * 4  # the AWS library itself gives up at the third
    save(OBJECT, b"rows")
    assert OBJECT.read_bytes() == local_copy(OBJECT).read_bytes() == b"rows"


def test_a_write_that_waited_out_an_outage_needs_its_lease_still(server, monkeypatch):
    def lease():
        if server.heard:
            raise RunError("lost its claim")

    monkeypatch.setitem(s3.GUARDS, "bucket/", lease)
    server.errors = [(503, "SlowDown")] * 3
    with pytest.raises(RunError, match="lost its claim"):
        save(OBJECT, b"rows")
    assert server.content == b""


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        ((503, "SlowDown"), RunError, "down or overloaded"),
        ((403, "QuotaExceeded"), RunError, "no room left"),
        ((403, "AccessDenied"), tss.InputError, "AWS credentials"),
    ],
)
def test_only_a_refusal_is_blamed_on_the_credentials(server, monkeypatch, error, kind, message):
    monkeypatch.setattr(s3_requests, "_OUTAGE_SECONDS", 0)
    server.lasting = error
    with pytest.raises(kind, match=message) as raised:
        save(OBJECT, b"rows")
    assert ("credentials" in str(raised.value)) == (kind is tss.InputError)


def test_a_run_on_a_server_that_is_down_is_not_called_damaged(server, monkeypatch):
    monkeypatch.setattr(s3_requests, "_OUTAGE_SECONDS", 0)
    server.lasting = (503, "ServiceUnavailable")
    with pytest.raises(RunError, match="down or overloaded"):
        tss.load("s3://bucket/run")


@pytest.mark.parametrize("question", ["exists", "is_file", "is_dir"])
@pytest.mark.slow
def test_a_server_that_is_down_does_not_make_a_file_missing(server, monkeypatch, question):
    monkeypatch.setattr(s3_requests, "_OUTAGE_SECONDS", 0)
    server.lasting = (503, "ServiceUnavailable")
    with pytest.raises(RunError, match="down or overloaded"):
        getattr(OBJECT, question)()


def test_another_server_gets_no_checksum_trailer(server):
    save(OBJECT, b"rows")
    assert server.content == b"rows" and "x-amz-trailer" not in server.heard[-1]
    assert "AWS_REQUEST_CHECKSUM_CALCULATION" not in os.environ


def test_an_image_on_a_server_that_is_down_is_not_called_damaged():
    with pytest.raises(RunError, match="is down"), reading("cat.png"):
        raise StorageError("the server is down")
