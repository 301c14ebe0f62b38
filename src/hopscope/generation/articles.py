"""Retrieve the articles that define an entity, from text files or JSON, by title and by BM25."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from pydantic import AliasChoices, Field, model_validator

from hopscope.data.files import InputRecord, read_text, validate_record
from hopscope.data.json_files import parse_json
from hopscope.errors import InputError
from hopscope.heuristics.definitions import extract_definition, split_subject_names
from hopscope.heuristics.english.words import pluralize
from hopscope.tasks.stemming import stem_phrase

_MAX_STORED_CHARACTERS = 4000  # of each article
_MAX_INDEXED_CHARACTERS = 1000
_TITLE_WEIGHT = 3  # how many times a title is repeated in the indexed text
_MAX_ARTICLES_PER_NAME = 5
_SENTINEL_TOKEN = "."  # in every document and query, so that none is empty


class Article(InputRecord):
    """An encyclopedia article. Its keys are read in any letter case."""

    title: str = Field(min_length=1)
    text: str = Field(min_length=1, validation_alias=AliasChoices("text", "contents", "content", "body"))

    @model_validator(mode="before")
    @classmethod
    def _lowercase_keys(cls, values: object) -> object:
        return {str(key).lower(): value for key, value in values.items()} if isinstance(values, dict) else values


class ArticleSource(Protocol):
    """A collection of articles.

    Attributes:
        read_errors: The error message for each article that could not be read and was skipped.
    """

    read_errors: list[str]

    def get_identity(self) -> str:
        """Return a hash that identifies the collection in `run.json`."""

    def find_articles(self, names: Iterable[str]) -> dict[str, list[Article]]:
        """Find the articles that define each name.

        Args:
            names: Lowercase noun phrases.

        Returns:
            For each name that has any, one article for each of its senses, with the primary sense first.
        """


class LocalArticleSource:
    """An `ArticleSource` on disk.

    Args:
        path: A directory of .txt or .md files that are named by their titles, or a JSON or JSON Lines file of
            objects with `title` and `text`.

    Raises:
        InputError: If `path` has no readable article.
    """

    def __init__(self, path: Path) -> None:
        self.read_errors: list[str] = []
        articles = self._read_directory(path) if path.is_dir() else self._read_json_file(path)
        self._articles = [
            Article(title=article.title, text=article.text[:_MAX_STORED_CHARACTERS]) for article in articles
        ]
        if not self._articles:
            cause = f": {self.read_errors[0]}" if self.read_errors else ""
            raise InputError(f"{path}: has no articles, as .txt or .md files or as lines with title and text{cause}")

    def get_identity(self) -> str:
        """Return the SHA-256 of the articles."""
        return hashlib.sha256("".join(article.model_dump_json() for article in self._articles).encode()).hexdigest()

    def find_articles(self, names: Iterable[str]) -> dict[str, list[Article]]:
        """Find the articles that define `names`. See `ArticleSource.find_articles`.

        A name must be an article's title, as in "Mouse (computing)", or a synonym in the definition of a top BM25 hit.
        """
        index = _ArticleIndex(self._articles)
        articles_by_name = {name: index.find_senses(name) for name in names}
        return {name: articles for name, articles in articles_by_name.items() if articles}

    def _read_directory(self, directory: Path) -> Iterator[Article]:
        files = sorted(file for file in directory.rglob("*") if file.suffix.lower() in (".txt", ".md"))
        for file in files:
            try:
                record = {"title": file.stem.replace("_", " "), "text": read_text(file)}
                yield validate_record(Article, record, file, "line 1")
            except InputError as error:
                self.read_errors.append(str(error))

    def _read_json_file(self, file: Path) -> Iterator[Article]:
        text = read_text(file)
        is_array = text.lstrip().startswith("[")
        entries: list[Any] = parse_json(text, file) if is_array else text.split("\n")
        for number, entry in enumerate(entries, start=1):
            try:
                if is_array:
                    yield validate_record(Article, entry, file, f"entry {number}")
                elif entry.strip():
                    yield validate_record(Article, parse_json(entry, file, number), file, f"line {number}")
            except InputError as error:
                self.read_errors.append(str(error))


class _ArticleIndex:
    """A title lookup and a BM25 index. Names are compared in the plural, so that "cat" and "cats" are equal."""

    def __init__(self, articles: list[Article]) -> None:
        import bm25s  # slow to import

        self._articles = articles
        self._articles_by_title: dict[str, list[Article]] = defaultdict(list)
        for article in sorted(articles, key=lambda article: len(article.title)):
            title = _get_base_title(article)
            if title:
                self._articles_by_title[pluralize(title)].append(article)
        documents = [
            _tokenize(f"{article.title} " * _TITLE_WEIGHT + article.text[:_MAX_INDEXED_CHARACTERS])
            for article in articles
        ]
        self._bm25 = bm25s.BM25()
        self._bm25.index(documents, show_progress=False)

    def find_senses(self, name: str) -> list[Article]:
        plural_name = pluralize(name)
        title_matches = self._articles_by_title.get(plural_name, [])
        # "glass" is not a sense of the article Glasses if there is also an article Glass.
        exact_matches = [article for article in title_matches if _get_base_title(article) == name]
        scores = self._bm25.get_scores(_tokenize(name))
        hits = [self._articles[index] for index in (-scores).argsort(kind="stable")[:_MAX_ARTICLES_PER_NAME]]
        synonym_matches = [hit for hit in hits if hit not in title_matches and plural_name in _get_plural_synonyms(hit)]
        return [*(exact_matches or title_matches), *synonym_matches][:_MAX_ARTICLES_PER_NAME]


def _tokenize(text: str) -> list[str]:
    return [*stem_phrase(text), _SENTINEL_TOKEN]


def _get_base_title(article: Article) -> str:
    """Return the lowercase title without its qualifier: "mouse" for "Mouse (computing)"."""
    return article.title.partition("(")[0].strip().lower()


def _get_plural_synonyms(article: Article) -> set[str]:
    subject = extract_definition(article.title, article.text).subject
    return {pluralize(name) for name in split_subject_names(subject)}
