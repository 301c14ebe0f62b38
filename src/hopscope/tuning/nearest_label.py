"""Score the label of each example's nearest neighbor, which shows what retrieval achieves without the model."""

from collections.abc import Sequence
from statistics import fmean

import dspy

from hopscope.heuristics.nearest import Nearest
from hopscope.predict.demo_pool import Demo, RetrievalKind
from hopscope.predict.image_similarity import build_image_group, embed_image_groups, find_images
from hopscope.predict.reranked_program import compute_image_key, get_question_text
from hopscope.tuning.gold_answers import get_majority_answer
from hopscope.tuning.outcomes import DspyMetric

_FIELDS_BY_KIND: dict[RetrievalKind, list[str]] = {"text": ["text"], "image": ["images"], "both": ["images", "text"]}


def score_nearest_label(
    examples: Sequence[dspy.Example],
    metric: DspyMetric,
    kind: RetrievalKind = "image",
    pool: Sequence[dspy.Example] | None = None,
) -> float | None:
    """Answer each example with the gold answer of its nearest neighbor, and score that. Only the encoder is called.

    Args:
        examples: The labeled examples to score.
        metric: Scores a prediction that has only `answer`.
        kind: Whether neighbors are found by text, by image or by both.
        pool: The labeled neighbors, or None for `examples`. An example's neighbor never has its image or, if it has
            none, its question.

    Returns:
        The mean score from 0 to 1, in which an example without a neighbor counts as 0. None if the pool has no text
        answer, or has no image although `kind` is "image".
    """
    labeled = [example for example in (examples if pool is None else pool) if get_majority_answer(example)]
    demos = [_build_query(example) for example in labeled]
    has_images = any(demo["images"] for demo in demos)
    if not (examples and demos) or (kind == "image" and not has_images):
        return None
    if kind != "text" and has_images:  # fills the cache in batches, where the loop would embed one image at a time
        embed_image_groups([build_image_group(example.inputs().values()) for example in [*labeled, *examples]])
    retriever = Nearest(demos, 1, _FIELDS_BY_KIND[kind])
    scores = []
    for example in examples:
        query = _build_query(example)
        neighbors = (labeled[index] for index in retriever.rank_demos(query) if demos[index]["key"] != query["key"])
        neighbor = next(neighbors, None)
        result = 0 if neighbor is None else metric(example, dspy.Prediction(answer=get_majority_answer(neighbor)))
        scores.append(float(getattr(result, "score", result)))
    return fmean(scores)


def _build_query(example: dspy.Example) -> Demo:
    inputs = dict(example.inputs())
    return {"text": get_question_text(inputs), "images": find_images(inputs.values()), "key": compute_image_key(inputs)}
