"""Each benchmark is recognized in the layout of its Hugging Face copy, with its prompt, image and metric."""

import io
import pickle
from typing import NamedTuple

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

import hopscope
from hopscope.tasks.registry import TASKS, list_tasks

SHORT = "Answer the question using a single word or phrase."
LETTER = "Answer with the option's letter from the given choices directly."
PRO_LETTER = "Answer with the option letter from the given choices directly."
ABSTAIN = f"When the provided information is insufficient, respond with 'Unanswerable'.\n{SHORT}"
REALWORLDQA_QUESTION = (
    "Which?\n\nA. cat\nB. dog\nPlease answer directly with only the letter of the correct option and nothing else."
)


def encode_image(color):
    content = io.BytesIO()
    Image.new("RGB", (40, 20), color).save(content, "PNG")
    return {"bytes": content.getvalue(), "path": None}


IMAGE = encode_image("red")


class Layout(NamedTuple):
    task: str
    row: dict
    prompt: str
    correct_response: str


LAYOUTS = [
    Layout(
        "gqa",
        {"id": "01", "imageId": "n1", "question": "What?", "answer": "cat", "isBalanced": True, "image": IMAGE},
        f"What?\n{SHORT}",
        "Cat.",
    ),
    Layout(
        "vqav2",
        {"question_id": 1, "image_id": 2, "question": "What?", "image": IMAGE, "multiple_choice_answer": "cat"}
        | {"answers": [{"answer": "cat", "answer_id": 1}] * 10, "answer_type": "other", "question_type": "what"},
        f"What?\n{SHORT}",
        "Cat",
    ),
    Layout(
        "okvqa",
        {"question_id": "1", "image": IMAGE, "question": "What?", "answers": ["cat"] * 10}
        | {"question_type": "Plants and Animals", "answer_type": "other"},
        f"What?\n{ABSTAIN}",
        "Cat",
    ),
    Layout(
        "textvqa",
        {"image_id": "ab", "question_id": 1, "question": "what is ABC?", "question_tokens": ["what"], "image": IMAGE}
        | {"flickr_300k_url": "https://example.com/a.jpg", "answers": ["two"] * 10, "ocr_tokens": ["2"]},
        f"What is abc?\n{SHORT}",
        "2",
    ),
    Layout(
        "vizwiz",
        {"question_id": "VizWiz_val_1", "image": IMAGE, "question": "what?", "answers": ["unanswerable"] * 10}
        | {"category": "unanswerable"},
        f"What?\n{ABSTAIN}",
        "Unanswerable",
    ),
    Layout(
        "pope",
        {"id": "0", "question_id": "1", "question": "Is there a cat?", "answer": "no", "image": IMAGE}
        | {"image_source": "COCO_val2014_1", "category": "random"},
        f"Is there a cat?\n{SHORT}",
        "There is not.",
    ),
    Layout(
        "aokvqa",
        {"image": IMAGE, "question_id": "a", "question": "What?", "choices": ["cat", "dog"], "correct_choice_idx": 0}
        | {"direct_answers": str(["cat"] * 10), "difficult_direct_answer": False, "rationales": ["It purrs."]},
        f"What?\n{SHORT}",
        "Cat",
    ),
    Layout(
        "vlmevalkit",
        {"index": 1, "question": "Which?", "hint": "It barks.", "answer": "B", "image": IMAGE, "category": "pets"}
        | {"A": "cat", "B": "dog", "C": "nan", "D": "nan", "L2-category": "animals", "split": "dev"},
        f"It barks. Which? There are several options:\nA. cat\nB. dog\n\n{LETTER}",
        "B",
    ),
    Layout(
        "mmmu",
        {"id": "validation_Art_1", "question": "Which is <image 1>?", "options": "['<image 3>', 'None']"}
        | {"explanation": "", "image_1": IMAGE, "image_2": None, "image_3": encode_image("blue"), "answer": "B"}
        | {"img_type": "['Paintings']", "question_type": "multiple-choice"},
        f"Which is <image 1>?\nA. <image 2>\nB. None\n\n{LETTER}",
        "(B)",
    ),
    Layout(
        "mmmu",
        {"id": "validation_Math_2", "question": "<image 1> What is x?", "options": "[]", "image_1": IMAGE}
        | {"answer": "2.5", "question_type": "open"},
        f"<image 1> What is x?\n\n{SHORT}",
        "x is 2.50",
    ),
    Layout(
        "mmmu_pro",
        {"id": "test_Art_1", "question": "Which is <image 1>?", "options": "['oil', 'ink']", "image_1": IMAGE}
        | {"answer": "B", "subject": "Art"},
        f"Which is <image 1>?\nA. oil\nB. ink\n\n{PRO_LETTER}",
        "Not (A).\nAnswer: B",
    ),
    Layout(
        "mmmu_pro",
        {"id": "test_Art_1", "image": IMAGE, "options": "['<image 1>', '<image 2>']", "answer": "B", "subject": "Art"},
        PRO_LETTER,
        "B",
    ),
    Layout(
        "mmstar",
        {"index": 0, "question": "Which?\nOptions: A: cat, B: dog", "image": IMAGE, "answer": "B"}
        | {"category": "math", "l2_category": "geometry", "meta_info": {"image_path": "images/0.jpg"}},
        f"Which?\nOptions: A: cat, B: dog\n{LETTER.removesuffix('.')}",
        "B: dog",
    ),
    Layout(
        "scienceqa",
        {"image": IMAGE, "question": "Which?", "choices": ["cat", "dog"], "answer": 1, "hint": "It barks."}
        | {"grade": "grade2", "subject": "natural science", "skill": "Name", "lecture": "", "solution": "Dogs bark."},
        f"Context: It barks.\nWhich?\nA. cat\nB. dog\n{LETTER}",
        "B. dog",
    ),
    Layout(
        "docvqa",
        {"questionId": "1", "question": "Who?", "question_types": ["form"], "image": IMAGE, "docId": 1}
        | {"ucsf_document_id": "a", "answers": ["Acme Inc.", "Acme"], "data_split": "val"},
        f"Who?\n{SHORT}",
        "ACME INC.",
    ),
    Layout(
        "chartqa",
        {"type": "human_test", "question": "When?", "answer": "2014", "image": IMAGE},
        "When?\nAnswer the question with a single word.",
        "2015",
    ),
    Layout(
        "mathvista",
        {"pid": "1", "question": "How long?", "image": "images/1.jpg", "decoded_image": IMAGE, "choices": None}
        | {"unit": "cm", "precision": 1.0, "answer": "1.2", "question_type": "free_form", "answer_type": "float"}
        | {"metadata": {"task": "geometry"}, "query": "Hint: ..."},
        "Question: How long? (Unit: cm)\nHint: Please answer the question requiring a floating-point number with one "
        "decimal place and provide the final value, e.g., 1.2, 1.3, 1.4, at the end.",
        "It is 1.24 cm.",
    ),
    Layout(
        "mme",
        {"question_id": "count/1.png", "image": IMAGE, "question": "Is it one cat? Please answer yes or no."}
        | {"answer": "Yes", "category": "count"},
        f"Is it one cat?\n{SHORT}",
        "Yes, it is",
    ),
    Layout(
        "realworldqa", {"image": IMAGE, "question": REALWORLDQA_QUESTION, "answer": "B"}, REALWORLDQA_QUESTION, "B."
    ),
    Layout(
        "refcoco",
        {"question_id": "7", "image": IMAGE, "question": "Describe the region.", "answer": ["left half"]}
        | {"segmentation": [0.0], "bbox": [0.0, 0.0, 20.0, 20.0], "iscrowd": 0, "file_name": "COCO_7.jpg"},
        "Bounding box coordinates are specified in the format (top-left x, top-left y, bottom-right x, bottom-right "
        "y). All values are floating point numbers bounded between 0 and 1. Please provide the bounding box "
        "coordinate of the region this sentence describes: left half",
        "[0.0, 0.0, 0.5, 1.0]",
    ),
]


@pytest.fixture(params=LAYOUTS, ids=lambda layout: layout.task)
def layout(request):
    return request.param


@pytest.fixture
def parquet_file(tmp_path, layout):
    file = tmp_path / "test-00000.parquet"
    parquet.write_table(pyarrow.Table.from_pylist([layout.row]), file)
    return file


def test_layout_gives_the_task_its_image_and_its_prompt(layout, parquet_file):
    dataset = hopscope.read_questions(parquet_file)
    (sample,) = dataset.examples
    assert dataset.format == layout.task
    assert sample.image.startswith("embedded:")
    assert dataset.task.build_question(sample).prompt.render() == layout.prompt


def test_layout_is_scored_by_the_official_rule(layout, parquet_file):
    (sample,) = hopscope.read_questions(parquet_file).examples
    summary = hopscope.score(parquet_file, [{"id": sample.id, "prediction": layout.correct_response}])
    assert summary["accuracy"] == pytest.approx(100)


def test_every_benchmark_has_a_layout():
    assert {layout.task for layout in LAYOUTS} == TASKS.keys() - {"table"}


def test_listing_has_every_task():
    assert [info["name"] for info in list_tasks()] == sorted(TASKS)


def test_question_keeps_its_prompt_when_extended_and_pickled():
    dataset = hopscope.read_questions([LAYOUTS[0].row | {"image": "a.jpg"}], task="gqa")
    question = dataset.task.build_question(dataset.examples[0]).prepend("Topic: pets")
    restored = pickle.loads(pickle.dumps(question))
    assert restored == "Topic: pets\nWhat?"
    assert restored.prompt.render("Be brief.") == "Topic: pets\nWhat?\nBe brief."


def test_own_table_has_a_hint_and_no_prompt():
    dataset = hopscope.read_questions([{"question": "What?", "hint": "It barks.", "answer": "dog"}])
    question = dataset.task.build_question(dataset.examples[0])
    assert question == "It barks.\nWhat?"
    assert question.prompt is None
