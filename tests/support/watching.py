"""`tss report --watch` as a real process, asked as its page asks."""

import contextlib
import html
import re

import requests

from support.jobs import start_tss, wait_until


class LiveReport:
    def __init__(self, process):
        self._process = process
        self._url = process.stdout.readline().split()[1]

    def wait_for(self, status, *phrases):
        """Returns the page's text once it has that status and those phrases."""
        text = ""

        def shown():
            nonlocal text
            with requests.Session() as session:
                session.trust_env = False  # no proxy
                news = session.get(f"{self._url}data.json", timeout=120).json()
            text = " ".join(html.unescape(re.sub("<[^>]*>", " ", news["body"])).split())
            return news["status"] == status and all(phrase in text for phrase in phrases)

        wait_until(shown, self._process)
        return text


@contextlib.contextmanager
def live_report(out):
    with start_tss("report", out, "--watch") as process:
        try:
            yield LiveReport(process)
        finally:
            process.kill()
