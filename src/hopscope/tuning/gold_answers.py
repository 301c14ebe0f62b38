"""Read an example's gold answers, and smooth a score by how likely the model found them."""

from collections import Counter

import dspy

from hopscope.predict.reranker import RerankerInput, normalize_candidate
from hopscope.tuning.selection import LIKELIHOOD_EXPONENT


def get_gold_answers(example: dspy.Example) -> list[str]:
    """Return the normalized text answers in the example's `answers` field, or else in its `answer` field."""
    return [normalize_candidate(answer) for answer in _list_text_answers(example)]


def get_majority_answer(example: dspy.Example) -> str | None:
    """Return the example's most frequent text answer as it is spelled there, or None if it has none."""
    counts = Counter(get_gold_answers(example))
    return max(_list_text_answers(example), key=lambda answer: counts[normalize_candidate(answer)], default=None)


def compute_smoothed_score(example: dspy.Example, score: float, run: RerankerInput) -> float | None:
    """Average the score of an answer with that of its runner-up, by the probabilities of their first tokens.

    The runner-up of a wrong answer is the likeliest gold answer, and that of a correct one the likeliest wrong answer.

    Args:
        example: Has the gold answers.
        score: The metric's value for the program's answer.
        run: That answer, and the distribution of its first token.

    Returns:
        The smoothed score, or None if the first token does not explain `score`: the program overruled it, a later token
        decided, or the metric does not compare with the gold answer.
    """
    votes = Counter(get_gold_answers(example))
    tokens = sorted(run.first_token_probabilities.items(), key=lambda item: item[1], reverse=True)
    if not votes or not tokens:
        return None

    def starts_answer(token: str, answer: str) -> bool:
        # With choices, a token is the whole text of one.
        return answer == normalize_candidate(token) if run.choices else answer.startswith(token)

    def compute_reward(token: str) -> float:
        matching_votes = [count for answer, count in votes.items() if starts_answer(token, answer)]
        return max(matching_votes, default=0) / max(votes.values())

    (top_token, top_probability), *other_tokens = tokens
    is_correct = score > 0
    if not starts_answer(top_token, normalize_candidate(run.answer)) or (compute_reward(top_token) > 0) != is_correct:
        return None
    for token, probability in other_tokens:
        reward = compute_reward(token)
        if (reward > 0) != is_correct:
            relative_weight = (probability / top_probability) ** LIKELIHOOD_EXPONENT
            return (score + relative_weight * reward) / (1 + relative_weight)
    return score


def _list_text_answers(example: dspy.Example) -> list[str]:
    answers = example.get("answers") or example.get("answer")
    if not isinstance(answers, list | tuple):
        answers = [answers]
    return [answer for answer in answers if isinstance(answer, str)]
