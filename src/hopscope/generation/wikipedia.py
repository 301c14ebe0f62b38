"""Fetch article introductions from a MediaWiki API, following Wikipedia's API etiquette.

Requests are serial and batched, and carry a contact and the `maxlag` parameter.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import httpx2
import tenacity

from hopscope.backends.client.transports import parse_retry_after
from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.errors import HopscopeError, InputError
from hopscope.generation.articles import Article
from hopscope.runtime.progress import track_progress

ENGLISH_WIKIPEDIA_URL = "https://en.wikipedia.org/w/api.php"
REQUEST_INTERVAL_SECONDS = 0.35
INITIAL_BACKOFF_SECONDS = 5.0
_MAX_RETRY_AFTER_SECONDS = 600
_MAX_ATTEMPTS = 5
_TIMEOUT_SECONDS = 60
_TITLES_PER_REQUEST = 20  # the API's limit on extracts in one response
_MAX_TITLE_MAPPINGS = 3  # a normalization and two redirects
_CACHE_SIZE_MB = 256
_RETRYABLE_API_ERRORS = ("maxlag", "ratelimited")
_QUERY_PARAMETERS = {
    "action": "query",
    "format": "json",
    "formatversion": 2,
    "maxlag": 5,
    "redirects": 1,
    "prop": "extracts|pageprops",
    "ppprop": "disambiguation",
    "exintro": 1,
    "explaintext": 1,
    "exlimit": "max",
}


class _RequestError(Exception):
    """A failed API request. `retry_after` is the delay in seconds that the server asked for, or 0."""

    def __init__(self, cause: str, is_transient: bool, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.is_retryable = is_transient and retry_after <= _MAX_RETRY_AFTER_SECONDS
        self.retry_after = retry_after


class WikipediaSource:
    """An `ArticleSource` that caches each name's result on disk, so that a resumed run repeats no request.

    Args:
        url: The URL of the wiki's `api.php`.
        contact: An email address or URL for the User-Agent header.

    Raises:
        InputError: If `contact` is missing, or is not printable ASCII.
    """

    def __init__(self, url: str, contact: str | None) -> None:
        if not (contact and contact.isascii() and contact.isprintable()):
            raise InputError(
                f"Wikipedia requires a contact: pass an email address or URL in ASCII with --contact, got {contact!r}"
            )
        self.read_errors: list[str] = []
        self._url = url
        self._cache = DiskCache("wikipedia", _CACHE_SIZE_MB)
        self._headers = {"User-Agent": f"hopscope/{version('hopscope')} ({contact}) httpx2/{version('httpx2')}"}

    def get_identity(self) -> str:
        """Return a hash of the wiki's URL."""
        return compute_fingerprint(self._url)

    def find_articles(self, names: Iterable[str]) -> dict[str, list[Article]]:
        """Find the article whose title is each of `names`. See `ArticleSource.find_articles`.

        Raises:
            HopscopeError: If a request still fails after its retries. Earlier batches remain cached.
        """
        # A cached empty value means that the name has no article.
        serialized_by_name = {name: self._cache.get(compute_fingerprint(self._url, name)) for name in names}
        uncached_names = sorted(name for name, serialized in serialized_by_name.items() if serialized is None)
        batches = [
            uncached_names[start : start + _TITLES_PER_REQUEST]
            for start in range(0, len(uncached_names), _TITLES_PER_REQUEST)
        ]
        with httpx2.Client(headers=self._headers, timeout=_TIMEOUT_SECONDS) as client:
            for batch in track_progress(batches, "Wikipedia", len(batches)):
                for name, article in self._fetch_batch(client, batch).items():
                    serialized = article.model_dump_json().encode() if article else b""
                    self._cache.put(compute_fingerprint(self._url, name), serialized)
                    serialized_by_name[name] = serialized
        return {
            name: [Article.model_validate_json(serialized)]
            for name, serialized in serialized_by_name.items()
            if serialized
        }

    def _fetch_batch(self, client: httpx2.Client, names: list[str]) -> dict[str, Article | None]:
        pages: dict[str, dict[str, Any]] = defaultdict(dict)
        title_mappings: dict[str, str] = {}
        continuation: dict[str, Any] = {}
        for _ in names:  # each continuation returns at least one page
            body = self._request_with_retries(client, _QUERY_PARAMETERS | {"titles": "|".join(names)} | continuation)
            query = body.get("query", {})
            for mapping in [*query.get("normalized", ()), *query.get("redirects", ())]:
                # A redirect to a section leads to an article on a different subject, so it maps to no title.
                title_mappings[mapping["from"]] = "" if mapping.get("tofragment") else mapping["to"]
            for page in query.get("pages", ()):
                pages[page["title"]].update(page)
            continuation = body.get("continue", {})
            if not continuation:
                break
        return {name: _resolve_article(name, title_mappings, pages) for name in names}

    def _request_with_retries(self, client: httpx2.Client, parameters: dict[str, Any]) -> dict[str, Any]:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, _RequestError) and error.is_retryable),
            stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
            wait=_compute_retry_delay,
            reraise=True,
        )
        try:
            return retrying(self._send_request, client, parameters)
        except _RequestError as error:
            raise HopscopeError(
                f"{self._url}: the request for articles failed ({error}); run the same command again to resume"
            ) from error

    def _send_request(self, client: httpx2.Client, parameters: dict[str, Any]) -> dict[str, Any]:
        time.sleep(REQUEST_INTERVAL_SECONDS)
        try:
            response = client.get(self._url, params=parameters)
            body = response.json() if response.is_success else {}
            error_code = body.get("error", {}).get("code")
        except (httpx2.HTTPError, ValueError, AttributeError) as error:  # no response, or not a JSON object
            raise _RequestError(f"{type(error).__name__}: {error}", is_transient=True) from error
        retry_after = parse_retry_after(response.headers.get("retry-after")) or 0
        if not response.is_success:
            is_transient = response.status_code == 429 or response.is_server_error
            raise _RequestError(f"status {response.status_code}", is_transient, retry_after)
        if error_code:
            raise _RequestError(error_code, error_code in _RETRYABLE_API_ERRORS, retry_after)
        return body


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    """Return the exponential backoff, or the server's Retry-After if that is longer."""
    backoff = tenacity.wait_exponential(multiplier=INITIAL_BACKOFF_SECONDS)(state)
    error = state.outcome.exception() if state.outcome else None
    return max(backoff, error.retry_after) if isinstance(error, _RequestError) else backoff


def _resolve_article(title: str, title_mappings: dict[str, str], pages: dict[str, dict[str, Any]]) -> Article | None:
    for _ in range(_MAX_TITLE_MAPPINGS):
        title = title_mappings.get(title, title)
    page = pages.get(title, {})
    if not page.get("extract") or "disambiguation" in page.get("pageprops", {}):
        return None
    return Article(title=title, text=page["extract"])
