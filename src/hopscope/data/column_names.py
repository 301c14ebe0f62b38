"""The column names that readers recognize for each role, in the form that `normalize_column_name` returns."""

import re


def _split_names(names: str) -> tuple[str, ...]:
    return tuple(names.split())


# In order of preference.
ROLE_COLUMN_NAMES = {
    "id": _split_names("id question_id qid index sample_id uid"),
    "image": _split_names(
        "image images img photo picture image_path img_path image_file image_name imgname img_name file_name filename "
        "image_paths decoded_image image_url"
    ),
    "question": _split_names("question sentence query text prompt"),
    "hint": _split_names("hint"),
    "answer": _split_names(
        "answer answers label gold gold_answer ground_truth gt gt_answer target reference correct_answer "
        "correct_choice_idx"
    ),
    "choices": _split_names("choices options index2ans"),
    "prediction": _split_names(
        "prediction pred response output completion text predicted generated_text predicted_label pred_label"
    ),
}
# These names have other meanings too, so they take a role only in a record that has none of the names above.
FALLBACK_COLUMN_NAMES = {
    "id": _split_names("custom_id pid identifier"),
    "question": _split_names("problem instruction input"),
    "answer": _split_names("expected expected_answer expected_output reference_answer true_answer"),
    "prediction": _split_names("predictions responses outputs"),
}
# A header row is recognized by these names.
KNOWN_COLUMN_NAMES = frozenset(
    [
        *(name for names in ROLE_COLUMN_NAMES.values() for name in names),
        *_split_names("custom_id caption path triplets hops conversations messages"),
    ]
)
# Columns that reveal the gold answer, and so never reach a program.
GOLD_COLUMN_NAMES = frozenset(
    [
        *ROLE_COLUMN_NAMES["answer"],
        *FALLBACK_COLUMN_NAMES["answer"],
        *_split_names("full_answer multiple_choice_answer direct_answers rationales solution explanation lecture"),
        *_split_names("bbox segmentation"),
    ]
)

_PREDICTION_SUFFIXES = ("_answer", "_pred", "_prediction", "_response", "_output")
_GOLD_PREFIX = re.compile(r"(?:gold|golden|gt|true|correct|expected|reference|ref|target|ideal|human|ground_truth)_")


def is_gold_column(name: str) -> bool:
    """Return whether the normalized `name` denotes gold data, as `label` and `target_answer` do."""
    return name in GOLD_COLUMN_NAMES or bool(_GOLD_PREFIX.match(name) and name.endswith(_PREDICTION_SUFFIXES))


def is_prediction_column(name: str) -> bool:
    """Return whether the normalized `name` denotes a model's output, as `response` and `llava_answer` do."""
    if name in ROLE_COLUMN_NAMES["prediction"]:
        return True
    return name.endswith(_PREDICTION_SUFFIXES) and not is_gold_column(name)
