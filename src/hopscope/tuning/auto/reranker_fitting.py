"""Fit the weights of an `AnswerReranker` to a program's outcomes, by regularized softmax regression."""

from collections import Counter
from collections.abc import Sequence

import dspy
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from hopscope.predict.image_neighbors import ImageIndex
from hopscope.predict.image_similarity import build_image_group
from hopscope.predict.reranked_program import compute_image_key, get_question_text
from hopscope.predict.reranker import AnswerReranker, LabeledQuestion, normalize_candidate
from hopscope.tuning.gold_answers import get_gold_answers
from hopscope.tuning.outcomes import Outcome

FloatArray = NDArray[np.float64]

MIN_TRAINING_QUESTIONS = 50
_MAX_BIAS_TERMS = 30
_MIN_ANSWER_COUNT_FOR_BIAS = 10
_WEIGHT_L2_PENALTY = 0.5
_BIAS_L2_PENALTY = 8.0
# In log-odds. The fit is noisy, so overriding the program's answer by a narrow margin is more often wrong than right.
_ORIGINAL_ANSWER_MARGIN = 0.8
_MAX_ANSWER_CHARACTERS = 100  # A longer answer is never the answer to another question.
_DECIMAL_PLACES = 4


def fit_reranker(
    examples: Sequence[dspy.Example], outcomes: Sequence[Outcome | None], use_image_neighbors: bool = False
) -> AnswerReranker | None:
    """Fit a reranker for a program's answers.

    Args:
        examples: The training examples. All of them join the reranker's index of labeled questions.
        outcomes: The program's outcome for each example, or None if it was not run. The weights are fitted on these.
        use_image_neighbors: Whether the answers for similar images are features and candidates. The reranker then
            needs the config's image encoder.

    Returns:
        The reranker, or None if fewer than 50 outcomes have a correct answer among their candidates.
    """
    labeled_questions = _build_labeled_questions(examples)
    if not labeled_questions or sum(outcome is not None for outcome in outcomes) < MIN_TRAINING_QUESTIONS:
        return None
    image_index = _build_image_index(examples) if use_image_neighbors else None
    reranker = AnswerReranker(weights={}, biases={}, labelled=labeled_questions, image_index=image_index)
    answer_counts = Counter(question.answer for question in labeled_questions).most_common(_MAX_BIAS_TERMS)
    biased_answers = [answer for answer, count in answer_counts if count >= _MIN_ANSWER_COUNT_FOR_BIAS]

    feature_names: list[str] = []
    feature_matrices = []
    reward_vectors = []
    for example, outcome in zip(examples, outcomes, strict=True):
        votes = Counter(get_gold_answers(example))
        if outcome is None or outcome.reranker_input is None or not votes:
            continue
        candidates, features = reranker.build_candidates(outcome.reranker_input)
        answers = [normalize_candidate(candidate) for candidate in candidates]
        rewards = np.array([votes[answer] / max(votes.values()) for answer in answers])
        rewards[0] = min(outcome.score or 0, 1)  # The first candidate is the program's answer, which has a score.
        if rewards.any():
            feature_names = list(features)
            bias_indicators = [[answer == biased for answer in answers] for biased in biased_answers]
            feature_matrices.append(np.column_stack([*features.values(), *bias_indicators]))
            reward_vectors.append(rewards)
    if len(feature_matrices) < MIN_TRAINING_QUESTIONS:
        return None

    penalties = np.array([_WEIGHT_L2_PENALTY] * len(feature_names) + [_BIAS_L2_PENALTY] * len(biased_answers))
    coefficients = _fit_coefficients(feature_matrices, reward_vectors, penalties).round(_DECIMAL_PLACES).tolist()
    reranker.weights = dict(zip(feature_names, coefficients[: len(feature_names)], strict=True))
    reranker.weights["own"] = round(reranker.weights["own"] + _ORIGINAL_ANSWER_MARGIN, _DECIMAL_PLACES)
    reranker.biases = dict(zip(biased_answers, coefficients[len(feature_names) :], strict=True))
    return reranker


def _build_labeled_questions(examples: Sequence[dspy.Example]) -> list[LabeledQuestion]:
    labeled_questions = []
    for example in examples:
        answers = get_gold_answers(example)
        if answers and max(map(len, answers)) <= _MAX_ANSWER_CHARACTERS:
            inputs = dict(example.inputs())
            answer = max(answers, key=answers.count)
            labeled_questions.append(LabeledQuestion(get_question_text(inputs), answer, compute_image_key(inputs)))
    return labeled_questions


def _build_image_index(examples: Sequence[dspy.Example]) -> ImageIndex | None:
    images_by_key = {}
    for example in examples:
        inputs = dict(example.inputs())
        images = build_image_group(inputs.values())
        if images:
            images_by_key[compute_image_key(inputs)] = images
    return ImageIndex.from_images(images_by_key) if images_by_key else None


def _fit_coefficients(
    feature_matrices: list[FloatArray], reward_vectors: list[FloatArray], penalties: FloatArray
) -> FloatArray:
    """Maximize the summed log of each question's expected reward, under a softmax over its candidates.

    Each question has one feature matrix and one reward vector, with a row per candidate. scikit-learn has no model for
    candidate sets that vary by question, so the loss is minimized directly.
    """
    features = np.concatenate(feature_matrices)
    rewards = np.concatenate(reward_vectors)
    candidate_counts = [len(matrix) for matrix in feature_matrices]
    question_offsets = np.cumsum([0, *candidate_counts[:-1]])

    def reduce_per_question(operation: np.ufunc, values: FloatArray) -> FloatArray:
        """Reduce each question's values, and broadcast the result to its candidates."""
        return np.repeat(operation.reduceat(values, question_offsets), candidate_counts)

    def compute_loss_and_gradient(coefficients: FloatArray) -> tuple[float, FloatArray]:
        logits = features @ coefficients
        probabilities = np.exp(logits - reduce_per_question(np.maximum, logits)) + 1e-30
        probabilities /= reduce_per_question(np.add, probabilities)
        expected_rewards = reduce_per_question(np.add, probabilities * rewards)
        loss = -np.log(expected_rewards[question_offsets]).sum() + penalties @ coefficients**2 / 2
        gradient = features.T @ (probabilities - probabilities * rewards / expected_rewards) + penalties * coefficients
        return loss, gradient

    return minimize(compute_loss_and_gradient, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
