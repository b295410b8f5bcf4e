"""`tss report --watch`, on a real socket."""

import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tss_ray import InputError, load
from tss_ray.cli.report import watching


@pytest.fixture
def serve():
    servers = []

    def start(*outs):
        servers.append(server := watching(list(map(str, outs)), 0))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def get(url, path, host=None):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("GET", path, headers={"Host": host} if host else {})
    answer = connection.getresponse()
    status, text = answer.status, answer.read().decode()
    connection.close()
    return status, text


@pytest.mark.slow
def test_the_page_waits_for_a_run_then_follows_it_in_place(stored, serve, visit, tmp_path):
    page = visit(serve(tmp_path / "run").url)
    expect(page.locator("main")).to_contain_text("No run has begun")
    out = stored.certification("run", [stored.row(n) for n in range(50)], selected=100)
    expect(page.locator(".count")).to_have_text("1–20 of 50")
    page.locator("th button[name=samples]").dblclick()
    page.get_by_role("button", name="Next").click()
    page.get_by_label("Filter the images").focus()
    page.locator(".images").evaluate("block => block.scrollIntoView()")
    before = page.locator(".images").bounding_box()["y"]

    stored.add(out, [stored.row(n, "refuted") for n in range(50, 60)])  # which adds a gallery above the table
    expect(page.locator(".count")).to_have_text("21–40 of 60")
    assert page.locator(".gallery figure").count() == 10
    assert page.locator(".images tbody td").first.inner_text() == "39"
    assert page.locator(".images").bounding_box()["y"] == pytest.approx(before, abs=2)
    expect(page.get_by_label("Filter the images")).to_be_focused()

    (out / "results" / "part-000009.parquet").write_bytes(b"torn")
    expect(page.locator("main")).to_contain_text("may be out of date")
    expect(page.locator(".count")).to_have_text("21–40 of 60")


@pytest.mark.slow
def test_news_leaves_the_reader_alone_and_says_how_the_runs_stand(stored, serve, visit, tmp_path):
    out = stored.certification("a/run", [stored.row(n) for n in range(30)], selected=70)
    for path in out.rglob("*"):
        os.utime(path, (1, 1))
    page = visit(serve(out, tmp_path / "b/run").url)
    status, unfinished = page.get_by_role("status"), page.locator(".note", has_text="Unfinished")
    table = page.locator(".images").first
    expect(unfinished).to_contain_text("or was killed")

    header = table.locator("th button[name=index]")
    header.hover()
    page.mouse.down()
    with page.expect_response(lambda answer: "blocks" in answer.json()):
        stored.add(out, [stored.row(30)])
    page.evaluate("follow()")  # one whole poll with news in it
    assert table.locator(".count").inner_text() == "1–20 of 30"  # nothing moves under a press
    page.mouse.up()
    expect(header.locator("..")).to_have_attribute("aria-sort", "descending")
    expect(table.locator(".count")).to_have_text("1–20 of 31")
    expect(unfinished).to_contain_text("still running: 39 of 70")
    assert status.inner_text() == "Following the runs" and header.evaluate("each => each.matches(':focus')")

    export = page.locator(".table", has_text="Right on the clean image").get_by_role("button", name="LaTeX")
    for index, focused in ((31, export), (32, table.locator("tr[data-index='25']"))):
        focused.focus()
        stored.add(out, [stored.row(index)])
        expect(table.locator(".count")).to_have_text(f"1–20 of {index + 1}")
        assert focused.evaluate("each => each.matches(':focus')")
    stored.add(out, list(map(stored.row, range(33, 70))))  # which pushes that row off the page
    expect(table.locator("tr:focus")).to_have_attribute("data-index", "62")

    table.get_by_label("Filter the images").fill("img1")
    stored.edit(out, state="finished")
    stored.certification("b/run", [stored.row(0)])
    expect(status).to_have_text("Finished")
    assert page.locator("h2").all_inner_texts() == ["Side by side", "a/run", "b/run"]
    assert table.locator("td").first.inner_text() == "19"
    expect(table.get_by_label("Filter the images")).to_be_focused()

    shutil.move(out, tmp_path / "discarded")
    expect(page.locator(".images")).to_have_count(1)
    stored.certification("a/run", [stored.row(n) for n in range(13)], selected=70, state="stopped")
    expect(table.locator(".count")).to_have_text("1–4 of 4")
    assert table.locator("td").first.inner_text() == "12"
    expect(status).to_have_text("Stopped before the end")


@pytest.mark.slow
def test_a_live_list_is_followed_and_its_requirement_waits_for_the_end(stored, serve, visit):
    required = {"require": {"certified_accuracy": 0.9}}
    out = stored.camera_list("cameras", [stored.row(0, win_rates=None)], **required)  # between two threats
    run = stored.certification("run", [stored.row(0)], selected=2, job=required)
    page = visit(serve(out).url)
    expect(page.get_by_role("status")).to_have_text("Following the runs")
    expect(page.locator(".note", has_text="Unfinished")).to_contain_text("still running: 1 of 1 image")
    expect(page.locator(".note", has_text="Requirement").first).to_contain_text("Requirement not settled")

    page = visit(serve(run).url)
    requirement, header = page.locator(".note", has_text="Requirement"), page.locator("th button[name=samples]")
    expect(requirement).to_contain_text("Requirement not settled")
    page.locator(".checklist input").first.check()
    page.get_by_role("button", name="Close the win rates").click()
    header.focus()
    stored.add(run, [stored.row(1, "refuted")])  # its witness is a new column, before the focused one
    stored.edit(run, state="finished")
    expect(requirement).to_contain_text("Requirement not met")
    assert page.locator("th button[name=witness]").count() == 1 and header.evaluate("each => each.matches(':focus')")
    assert page.locator(".checklist input").first.is_checked() and page.locator(".detail").is_hidden()


@pytest.mark.slow
def test_the_page_follows_a_search(stored, serve, visit, tmp_path):
    out = stored.copy("tune", "job/tune")
    finished = load(out)
    for part in (out / "results").iterdir():
        part.unlink()
    stored.edit(out, state="running", winner=None)
    page = visit(serve(tmp_path / "job").url)
    expect(page.locator(".tile b").first).to_have_text("none yet")
    stored.add(out, finished.table.to_pylist(), "tune")
    expect(page.get_by_role("cell", name="winner", exact=True)).to_be_visible()
    expect(page.locator(".chart .point").first).to_be_visible()


def test_only_the_page_and_its_data_are_served_and_only_by_our_own_name(stored, serve):
    server = serve(stored.copy("certify", "run"))
    assert server.socket.getsockname()[0] == "127.0.0.1"
    for path in ("/run.json", "/results/part-000001.parquet", "/../run/run.json", "/assets/page.js"):
        assert get(server.url, path)[0] == 404
    for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test:80"):
        assert [get(server.url, path, host)[0] for path in ("/", "/data.json")] == [403, 403]
    first = json.loads(get(server.url, "/data.json", "localhost:9")[1])
    assert "Certified accuracy" in first["body"]
    assert json.loads(get(server.url, f"/data.json?after={first['version']}")[1]) == {"version": first["version"]}
    with pytest.raises(InputError, match="--port: cannot listen"):
        watching(["absent"], server.server_address[1])


def test_the_command_serves_until_interrupted_without_torch_or_ray(stored):
    script = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "sys.modules.update(torch=None, ray=None); from tss_ray.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "report", str(stored.copy("certify", "run")), "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            status, text = get(process.stdout.readline().split()[1], "/")
            assert status == 200 and "Certified accuracy" in text
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()
