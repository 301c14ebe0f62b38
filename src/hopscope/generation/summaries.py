"""The typed results of `generate`, `expand` and `score_generator`. Each is a plain dict, as the docs show it."""

from typing import TypedDict

from hopscope.core.records import Usage

# "yield" is a Python keyword, so this needs the functional syntax.
# Of the questions `tried`, how many were `written`, and that ratio in percent, which is None if none was tried.
YieldCounts = TypedDict("YieldCounts", {"tried": int, "written": int, "yield": float | None})


class QuestionSetSummary(YieldCounts):
    """The part of `summary.json` that is computed from a run's rows.

    Attributes:
        out: The question file.
        run: Its run directory.
        retried: The number of written questions that failed validation at least once.
        rejected: The number of rejected questions, by their last rejection reason.
        errors: The number of questions whose program raised an exception.
        usage: The model usage.
    """

    out: str
    run: str
    retried: int
    rejected: dict[str, int]
    errors: int
    usage: Usage


class GenerationSummary(QuestionSetSummary):
    """The result of `generate`.

    Attributes:
        hops: The number of links in each question, or a list if several were requested.
        shortcut_free: The number of written questions that require every hop.
        answers: The number of distinct answers.
        endings: The number of questions by what they ask for.
        sideways_links: The number of left and right links.
        scene_graphs: "given", "amended" by the checker, or "proposed" by the models.
        exact: The number of written questions from complete graphs, which need no checks.
        checked_against_pictures: Whether the checker judged the other questions on their images.
        unchecked: Why it did not, or None if it did or there are no others.
        skipped: The number of graphs that gave no chain, by reason.
        skipped_details: Their image names or error messages, by reason.
    """

    hops: int | list[int]
    shortcut_free: int
    answers: int
    endings: dict[str, int]
    sideways_links: int
    scene_graphs: str
    exact: int
    checked_against_pictures: bool
    unchecked: str | None
    skipped: dict[str, int]
    skipped_details: dict[str, list[str]]


class HopIncrease(TypedDict):
    """Of `n` rewrites, the number and `percent` whose path by KtPrompt is longer than their original's."""

    n: int
    increased: int
    percent: float


class ExpansionSummary(QuestionSetSummary):
    """The result of `expand`.

    Attributes:
        n: The number of input questions.
        checked_against_pictures: Whether the image checks ran.
        by_hops: The yield by the original questions' gold hop count.
        hop_increase: II-MMR's Table 8, by the original questions' hop count and for "all". It leaves out the
            records of releases before 0.6.0, which were not measured.
        skipped: The number of skipped questions and articles, by reason.
        skipped_details: The error message of each unreadable article.
    """

    n: int
    checked_against_pictures: bool
    by_hops: dict[str, YieldCounts]
    hop_increase: dict[str, HopIncrease]
    skipped: dict[str, int]
    skipped_details: dict[str, list[str]]


class TextScores(TypedDict):
    """Corpus-level similarity of `n` generated questions to their references. All but `cider` are in percent."""

    n: int
    bleu_1: float
    bleu_2: float
    bleu_3: float
    bleu_4: float
    rouge_l: float
    meteor: float
    cider: float


class QuestionPair(TypedDict):
    """A `real` GQA question and the one `written` for its chain, which is empty if the generator raised `error`."""

    real: str
    written: str
    error: str | None


class GeneratorScores(TypedDict):
    """The result of `score_generator`.

    Attributes:
        by_hops: The scores of the 1-hop and the 2-hop questions.
        errors: The number of questions on which the generator failed.
        on_training_images: The number of questions whose image the generator was trained on.
        questions: The texts by question id.
    """

    by_hops: dict[str, TextScores]
    errors: int
    on_training_images: int
    questions: dict[str, QuestionPair]
