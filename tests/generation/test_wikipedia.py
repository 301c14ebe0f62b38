"""Tests for the MediaWiki client, against a local mock server."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlparse

import pytest
from support import SMALL_VLM, build_gqa_record, invoke_cli, write_json

import hopscope
from hopscope.generation import wikipedia

CONTACT = "me@example.org"
PAGES = [
    {"title": "Cat", "extract": "The cat is a furry animal that hunts mice."},
    {"title": "Saucer", "extract": "A saucer is a small dish placed under a cup."},
    {"title": "Table", "extract": "A table is a word for things.", "pageprops": {"disambiguation": ""}},
]
REDIRECTS = [{"from": "Cats", "to": "Cat"}, {"from": "Whisker", "to": "Cat", "tofragment": "Senses"}]
MAXLAG_FAILURE = (200, {}, json.dumps({"error": {"code": "maxlag"}}))


class MockWikiHandler(BaseHTTPRequestHandler):
    """Sends the server's queued `failures` first, and then one page for each continuation."""

    def do_GET(self):
        parameters = dict(parse_qsl(urlparse(self.path).query))
        self.server.requests.append(parameters | {"user_agent": self.headers["User-Agent"], "time": time.monotonic()})
        status, headers, body = self.server.failures.pop(0) if self.server.failures else self.build_page(parameters)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def build_page(self, parameters):
        index = int(parameters.get("excontinue", 0))
        normalized = [{"from": name, "to": name.capitalize()} for name in parameters["titles"].split("|")]
        body = {"query": {"normalized": normalized, "redirects": REDIRECTS, "pages": [PAGES[index]]}}
        if index + 1 < len(PAGES):
            body["continue"] = {"excontinue": index + 1, "continue": "||"}
        return 200, {}, json.dumps(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def wiki(monkeypatch, tmp_path):
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path / "cache"))  # a later test may get the same port
    monkeypatch.setattr(wikipedia, "INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(wikipedia, "REQUEST_INTERVAL_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), MockWikiHandler) as server:
        server.requests = []
        server.failures = []
        server.url = f"http://127.0.0.1:{server.server_port}/w/api.php"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


def find_titles(wiki, names):
    articles = wikipedia.WikipediaSource(wiki.url, CONTACT).find_articles(names)
    return {name: article.title for name, (article,) in articles.items()}


def test_redirects_are_followed_except_to_sections_and_disambiguation_pages(wiki):
    assert find_titles(wiki, ["cats", "saucer", "table", "whisker"]) == {"cats": "Cat", "saucer": "Saucer"}


def test_request_has_the_contact_and_maxlag(wiki):
    find_titles(wiki, ["cat"])
    (request,) = wiki.requests
    assert f"({CONTACT})" in request["user_agent"]
    assert request["maxlag"] == "5"


def test_missing_contact_is_rejected(wiki):
    with pytest.raises(hopscope.InputError, match="--contact"):
        wikipedia.WikipediaSource(wiki.url, None)


def test_found_and_missing_articles_are_cached(wiki):
    first_titles = find_titles(wiki, ["cat", "unicorn"])
    wiki.requests.clear()
    assert find_titles(wiki, ["cat", "unicorn"]) == first_titles
    assert wiki.requests == []


@pytest.mark.parametrize(
    "failure", [MAXLAG_FAILURE, (429, {}, ""), (503, {}, ""), (200, {}, "<html>"), (200, {}, "[]")]
)
def test_transient_failure_is_retried(wiki, failure):
    wiki.failures = [failure]
    assert find_titles(wiki, ["cat"]) == {"cat": "Cat"}
    assert len(wiki.requests) == 2


def test_retry_waits_for_retry_after(wiki):
    wiki.failures = [(429, {"Retry-After": "0.2"}, "")]
    find_titles(wiki, ["cat"])
    first_request, second_request = wiki.requests
    assert second_request["time"] - first_request["time"] >= 0.2


@pytest.mark.parametrize(
    ("failure", "cause", "request_count"),
    [
        (MAXLAG_FAILURE, "maxlag", 5),
        ((403, {}, ""), "status 403", 1),
        ((200, {}, json.dumps({"error": {"code": "badvalue"}})), "badvalue", 1),
        ((429, {"Retry-After": "3600"}, ""), "status 429", 1),
    ],
)
def test_permanent_or_repeated_failure_raises(wiki, failure, cause, request_count):
    wiki.failures = [failure] * 10
    with pytest.raises(hopscope.HopscopeError, match=cause):
        find_titles(wiki, ["cat"])
    assert len(wiki.requests) == request_count


@pytest.mark.slow
def test_expand_reads_articles_from_a_wiki(wiki, tmp_path):
    data = write_json(tmp_path / "questions.json", {"1": build_gqa_record("Are the cats wet?", "no")})
    out = tmp_path / "expanded.json"
    options = ["--contact", CONTACT, "--out", out, "--set", f"vlm.model={SMALL_VLM}"]
    assert invoke_cli("expand", data, "--articles", wiki.url, *options).exit_code == 0
    assert json.loads(out.read_text())["1"]["question"] == "Are the furry animals wet?"
