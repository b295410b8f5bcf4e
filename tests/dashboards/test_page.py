"""The written page, in Chromium."""

import pytest
from playwright.sync_api import expect

from tss_ray.cli.report import write_report


def report(*outs):
    return write_report([str(out) for out in outs], None)


def block(page, title):
    return page.locator("main > section").filter(has=page.get_by_role("heading", name=title, exact=True))


def traces(chart):
    return chart.locator(".plot").evaluate("plot => plot.data")


def indexes(page):
    return [int(text) for text in page.locator(".images tbody td:first-child").all_inner_texts()]


def test_a_job_folder_shows_its_certification_attack_and_search(stored, visit):
    out = stored.copy("certify", "job")
    stored.copy("attack", "job/attack")
    stored.copy("tune", "job/tune")
    page = visit(report(out))
    assert page.locator("h2").all_inner_texts() == ["job", "job/attack", "job/tune"]
    expect(page.locator(".guarantee").first).to_contain_text("the smoothed classifier gives the image's label")
    assert traces(block(page, "Certified beside empirical accuracy"))[0]["y"] == [0.5, 0.5]
    search = page.locator(".chart").filter(has_text="Certified and clean accuracy against").first
    assert {"certified", "clean"} <= {trace["name"] for trace in traces(search)}
    assert page.locator(".chart .main-svg .trace").count() >= page.locator(".chart").count() > 4


def test_empty_running_and_all_error_runs_side_by_side(stored, visit):
    empty = stored.certification("empty", [], selected=5)
    running = stored.certification("running", [stored.row(0), stored.row(1, "error")], selected=4)
    failed = stored.certification("failed", [stored.row(n, "error") for n in range(3)])
    page = visit(report(empty, running, failed))
    assert page.locator(".tile:first-child b").all_inner_texts() == ["0.0%", "25.0%", "0.0%"]
    warnings = " ".join(page.locator(".warning").all_inner_texts())
    for said in ("5 of 5 images unfinished", "2 of 4 images unfinished", "3 of 3 images ended in error"):
        assert said in warnings
    assert traces(block(page, "Certified and clean accuracy"))[0]["y"] == [0, 0.25, 0]
    assert page.locator(".images").last.locator("tbody tr").count() == 3


def test_images_are_paged_sorted_filtered_and_opened(stored, visit):
    rows = [stored.row(n, "refuted" if n % 2 else "certified") for n in range(60)] + [stored.row(60, "error")]
    page = visit(report(stored.certification("run", rows)))
    assert indexes(page) == list(range(20))
    page.get_by_role("button", name="Next").click()
    assert indexes(page) == list(range(20, 40))
    page.locator("th button[name=name]").click()
    assert indexes(page)[:11] == list(range(11))  # img2 comes before img10
    page.locator("th button[name=samples]").dblclick()
    assert indexes(page)[:2] == [59, 58]  # the error row has no votes, and stays last
    page.get_by_label("Verdict").select_option("refuted")
    page.get_by_label("Filter the images").fill("IMG4")
    assert indexes(page) == [49, 47, 45, 43, 41]

    page.locator("tr[data-index='47']").click()
    expect(page.locator(".detail h3")).to_contain_text("image 47, img47.png (refuted)")
    (rates,) = traces(page.locator(".detail"))
    assert rates["x"] == pytest.approx([-8, 7.5]) and rates["y"] == pytest.approx([1, 0.47])

    expect(page.locator(".gallery")).to_contain_text("24 of 30")
    assert page.locator(".gallery img").evaluate_all("all => all.map(each => each.naturalWidth)") == [8] * 48
    page.locator("[data-image='3']").click()
    expect(page.locator("tr[aria-current]")).to_contain_text("img3.png")
    assert page.pdf().startswith(b"%PDF")


def test_names_stay_text_and_exports_match_the_files(stored, visit, tmp_path):
    name, folder = stored.hostile, "<i>run &lt; $a_1$"
    rows = [stored.row(0, "refuted", name=name), stored.row(1, "error", reason=name)]
    outs = [stored.certification(each, rows, class_names=[name, "<b>x</b>&lt;", "z"]) for each in (folder, "other")]
    path = report(*outs)
    page = visit(path)
    assert "<" not in page.locator("#data").text_content()
    assert page.locator("img[src=x], h2 i, td b, svg tspan, svg a").count() == 0
    assert page.locator("h2").nth(1).inner_text() == folder
    assert page.locator(".images tbody td").nth(1).text_content() == name
    assert page.locator("figcaption bdi").first.text_content() == name
    assert "<b>x</b>&lt; (1)" in block(page, "Verdicts by class").first.locator(".xtick").all_text_contents()
    assert folder in page.locator(".legendtext").all_text_contents()

    for button, ending, escaped in (("Markdown", "md", r"\|a\_b\|"), ("LaTeX", "tex", r"\textbar{}a\_b\textbar{}")):
        document = write_report(list(map(str, outs)), tmp_path / f"tables.{ending}").read_text(encoding="utf-8")
        block(page, "Results by class").first.get_by_role("button", name=button).click()
        source = page.locator("textarea").input_value()
        assert escaped in source and source in document
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        assert download.value.path().read_text(encoding="utf-8") == source
        page.get_by_role("button", name="Close").click()
        page.locator(".images").first.get_by_role("button", name=button).click()
        assert escaped in page.locator("textarea").input_value()
        page.keyboard.press("Escape")


def test_a_large_run_keeps_the_document_small(stored, visit):
    rows = [stored.row(n, label=n % 1000, radius=n / 5000) for n in range(50_000)]
    path = report(stored.certification("large", rows))
    assert path.stat().st_size < 10e6
    page = visit(path)
    expect(page.locator(".count")).to_have_text("1–20 of 50,000")
    assert page.locator("tr").count() < 1100
    page.get_by_label("Filter the images").fill("img49987")
    page.locator("tr[data-index='49987']").click()
    expect(page.locator(".detail h3")).to_contain_text("image 49987")
    assert traces(page.locator(".detail"))[0]["y"] == pytest.approx([1, 0.87])
