"""The benchmarks' official layouts, parsers and submission files."""

import json
import pickle

import dspy
import openpyxl
import pytest
from support import read_jsonl, write_json, write_jsonl

import hopscope

VOTES = [{"answer": "cat"}] * 2 + [{"answer": "pet"}] * 8


class ConstantProgram(dspy.Module):
    def __init__(self, response):
        super().__init__()
        self.response = response

    def forward(self, image, question, choices=None):
        return dspy.Prediction(answer=self.response)


@pytest.fixture
def evaluate_constant(tmp_path, photos, scripted_model):
    """Evaluate a program that always gives `response` into `tmp_path / "run"`, after creating the named images."""

    def evaluate(data, image_names, response, **options):
        for name in image_names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes((photos / "cat.jpg").read_bytes())
        program = ConstantProgram(response)
        return hopscope.evaluate(data, images=tmp_path, program=program, out=tmp_path / "run", **options)

    return evaluate


def read_submission(tmp_path):
    return json.loads((tmp_path / "run/submission.json").read_text())


def read_sheet(file):
    return [list(row) for row in openpyxl.load_workbook(file).active.iter_rows(values_only=True)]


def build_mmmu_row(number, options, answer):
    question_type = "multiple-choice" if options else "open"
    row = {"id": f"validation_Music_{number}", "question": "Which?", "options": str(options), "answer": answer}
    return row | {"question_type": question_type}


@pytest.mark.parametrize(
    ("file_name", "task", "group"), [("v2_q.json", "vqav2", "one"), ("OpenEnded_mscoco_q.json", "okvqa", "Animals")]
)
def test_vqa_layout(tmp_path, evaluate_constant, file_name, task, group):
    question = {"question_id": 50, "image_id": 5, "question": "What?"}
    data = write_json(tmp_path / file_name, {"data_subtype": "train2014", "questions": [question]})
    annotation = {"question_id": 50, "image_id": 5, "question_type": "one", "answers": VOTES}
    answers = write_json(tmp_path / "a.json", {"question_types": {"one": "Animals"}, "annotations": [annotation]})
    summary = evaluate_constant(data, ["COCO_train2014_000000000005.jpg"], "A cat!", answers=answers)
    assert summary["task"] == task
    assert summary["by"]["question_type"][group]["accuracy"] == pytest.approx(60)
    assert read_submission(tmp_path) == [{"question_id": 50, "answer": "a cat!"}]


def test_textvqa(tmp_path, evaluate_constant):
    row = {"question_id": 3, "image_id": "ab12", "question": "What number?", "answers": ["two"] * 10}
    summary = evaluate_constant(write_json(tmp_path / "q.json", {"data": [row]}), ["ab12.jpg"], "2")
    assert summary["task"] == "textvqa"
    assert summary["accuracy"] == 100
    assert read_submission(tmp_path) == [{"question_id": 3, "answer": "2"}]


def test_vizwiz(tmp_path, evaluate_constant):
    row = {"image": "VizWiz_val_0.jpg", "question": "What?", "answers": VOTES, "answer_type": "other"}
    data = write_json(tmp_path / "val.json", [row])
    summary = evaluate_constant(data, [row["image"]], "Cat")
    assert summary["task"] == "vizwiz"
    assert summary["by"]["answer_type"]["other"]["accuracy"] == pytest.approx(60)
    assert read_submission(tmp_path) == [{"image": row["image"], "answer": "cat"}]
    assert hopscope.score(data, tmp_path / "run/submission.json")["accuracy"] == pytest.approx(60)


def test_pope(tmp_path, evaluate_constant):
    rows = [
        {"question_id": number, "image": "a.jpg", "text": f"Is there a {name} in the image?", "label": label}
        for number, (name, label) in enumerate([("cat", "yes"), ("bus", "no")])
    ]
    summary = evaluate_constant(write_jsonl(tmp_path / "q.json", rows), ["a.jpg"], "There is. No doubt.")
    assert summary["metrics"] == pytest.approx({"precision": 50, "recall": 100, "f1": 200 / 3, "yes_ratio": 100})
    assert read_jsonl(tmp_path / "run/submission.jsonl")[1]["answer"] == "yes"


def test_mmbench_is_correct_only_in_every_rotation(tmp_path, evaluate_constant):
    data = tmp_path / "MMBench.tsv"
    data.write_text(
        "index\tquestion\tA\tB\tanswer\tcategory\timage\n"
        "1\t=What?\tcat\tdog\tA\tpets\ta.jpg\n1000001\t=What?\tdog\tcat\tB\tpets\t1\n"
        "2\tWho?\tcat\tman\tB\tpeople\ta.jpg\n"
    )
    summary = evaluate_constant(data, ["a.jpg"], "cat")
    assert summary["n"] == 2
    assert summary["accuracy"] == 50
    assert summary["by"]["category"]["pets"]["n"] == 1
    assert read_sheet(tmp_path / "run/submission.xlsx")[2] == [1000001, "=What?", "dog", "cat", "pets", "B"]
    assert hopscope.score(data, tmp_path / "run/submission.xlsx")["accuracy"] == 50
    assert hopscope.score(data, [{"index": index, "prediction": "A"} for index in (1, 1000001, 2)])["accuracy"] == 0


def test_mmmu_submission_has_letters_and_open_answers(tmp_path, evaluate_constant):
    rows = [build_mmmu_row(1, ["None", "4"], "B"), build_mmmu_row(2, [], "['four', '4']")]
    data = write_jsonl(tmp_path / "q.jsonl", rows)
    summary = evaluate_constant(data, [], "4")
    assert summary["by"]["discipline"]["Art and Design"]["accuracy"] == 100
    assert read_submission(tmp_path) == {"validation_Music_1": "B", "validation_Music_2": "4"}
    assert hopscope.score(data, tmp_path / "run/submission.json")["accuracy"] == 100


def test_headline_follows_the_official_parser_and_the_extractor_is_reported_too():
    rows = [build_mmmu_row(number, ["flute", "oboe"], "B") for number in (1, 2)]
    summary = hopscope.score(rows, [{"id": rows[0]["id"], "pred": "B"}, {"id": rows[1]["id"], "pred": r"\boxed{B}"}])
    assert summary["accuracy"] == 50
    assert summary["no_choice"] == 1
    assert summary["extracted_accuracy"] == 100


def test_extracted_accuracy_is_none_if_the_parsers_agree():
    row = build_mmmu_row(1, ["flute", "oboe"], "B")
    assert hopscope.score([row], [{"id": row["id"], "pred": "(B)"}])["extracted_accuracy"] is None


@pytest.mark.parametrize(("letter", "expected"), [("A", 0), ("B", 100)])
def test_mmmu_tells_equal_choices_apart_by_letter(letter, expected):
    row = build_mmmu_row(1, ["oboe", "oboe"], "B")
    assert hopscope.score([row], [{"id": row["id"], "pred": letter}])["accuracy"] == expected


@pytest.mark.parametrize("response", ["(A) cat", "cat"])
def test_mmstar(tmp_path, evaluate_constant, response):
    row = {"index": 7, "question": "Which?\nOptions: A: cat, B: dog", "answer": "A", "image": "a.jpg"}
    data = write_jsonl(tmp_path / "q.jsonl", [row | {"category": "math", "l2_category": "geometry", "bench": "x"}])
    assert evaluate_constant(data, ["a.jpg"], response)["accuracy"] == 100
    assert hopscope.score(data, tmp_path / "run/submission.xlsx")["accuracy"] == 100


def test_scienceqa_images_are_separate_clusters_of_the_test_split(tmp_path, evaluate_constant):
    problem = {"question": "Which?", "choices": ["1", "0"], "answer": 0, "hint": "", "image": "image.png"}
    problem |= {"grade": "grade2", "skill": "Count", "lecture": "", "solution": "It is 1.", "split": "test"}
    problems = {"4": problem, "5": problem | {"split": "train"}, "6": problem, "7": problem | {"image": None}}
    data = write_json(tmp_path / "problems.json", problems)
    summary = evaluate_constant(data, ["4/image.png", "6/image.png"], "1")
    assert [row["image"] for row in summary.rows] == ["4/image.png", "6/image.png", ""]
    assert summary["metrics"] == {"image_accuracy": 100}
    assert read_submission(tmp_path) == {"results": {"4": 0, "6": 0, "7": 0}}
    assert hopscope.score(data, tmp_path / "run/submission.json")["accuracy"] == 100


def test_docvqa_counts_a_final_period(tmp_path, evaluate_constant):
    row = {"questionId": 3, "question": "Who?", "image": "d/a.png", "ucsf_document_id": "a", "answers": ["Acme"]}
    summary = evaluate_constant(write_json(tmp_path / "val.json", {"data": [row]}), ["d/a.png"], "ACME.")
    assert summary["accuracy"] == pytest.approx(80)
    assert summary["extracted_accuracy"] == 100
    assert read_submission(tmp_path) == [{"questionId": 3, "answer": "ACME."}]


@pytest.mark.parametrize(
    ("gold", "response", "accuracy", "extracted_accuracy"),
    [("[Chad, Peru]", "Chad", 0, None), ("40", "41", 100, None), ("40", "The answer is 41%.", 0, 100)],
)
def test_chartqa(tmp_path, evaluate_constant, gold, response, accuracy, extracted_accuracy):
    data = write_json(tmp_path / "test_human.json", [{"imgname": "1.png", "query": "Which?", "label": gold}])
    summary = evaluate_constant(data, ["1.png"], response)
    assert summary["accuracy"] == accuracy
    assert summary["extracted_accuracy"] == extracted_accuracy


@pytest.mark.parametrize(
    ("fields", "response", "expected"),
    [
        ({"answer_type": "integer", "answer": "12"}, "There are 3 rows of 4, so 12 in all.", 100),
        ({"answer_type": "float", "precision": 1, "answer": "0.3"}, r"So \boxed{\frac{1}{3}}", 100),
        ({"answer_type": "list", "answer": "[1, 2]"}, "The answer is [1,2].", 100),
        ({"answer_type": "text", "choices": ["B", "A"], "answer": "A"}, "The answer is (B).", 100),
        ({"answer_type": "text", "choices": ["cm", "inch"], "answer": "inch"}, "It is unclear", 0),
    ],
)
def test_mathvista_extracts_from_responses(tmp_path, evaluate_constant, fields, response, expected):
    row = {"pid": "1", "question": "What?", "image": "images/1.jpg", "question_type": "x", "precision": None}
    data = write_json(tmp_path / "testmini.json", {"1": row | fields})
    assert evaluate_constant(data, ["images/1.jpg"], response)["accuracy"] == expected
    assert hopscope.score(data, tmp_path / "run/submission.json")["accuracy"] == expected


def test_mme_release_directory(tmp_path, evaluate_constant):
    text = "Is it a cat? Please answer yes or no.\tYes\nIs it a dog? Please answer yes or no.\tNo\n"
    for name in ("artwork/questions_answers_YN/1.txt", "code_reasoning/2.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    summary = evaluate_constant(tmp_path, ["artwork/images/1.jpg", "code_reasoning/2.png"], "Yes, it is.")
    assert summary["metrics"] == {"perception": 50, "cognition": 50}
    assert hopscope.score(tmp_path, tmp_path / "run/submission")["metrics"] == summary["metrics"]


def test_mme_row_without_a_label_is_located(tmp_path):
    (tmp_path / "count.txt").write_text("1.jpg\tIs there one cat?\n")
    with pytest.raises(hopscope.InputError, match=r"count\.txt, line 1: expected the tab-separated cells"):
        hopscope.read_questions(tmp_path)


@pytest.fixture
def refcoco_file(tmp_path):
    image = {"id": 9, "file_name": "a.jpg", "width": 200, "height": 100}
    write_json(tmp_path / "instances.json", {"images": [image], "annotations": [{"id": 4, "bbox": [0, 50, 100, 50]}]})
    reference = {"ann_id": 4, "image_id": 9, "split": "testA", "sentences": [{"sent": "left cat"}, {"sent": "tabby"}]}
    file = tmp_path / "refs(unc).p"
    file.write_bytes(pickle.dumps([reference, reference | {"split": "train"}], protocol=0))
    return file


@pytest.mark.parametrize(
    ("response", "accuracy", "mean_iou"),
    [
        ("It is at [0, 0.5, 0.5, 1].", 100, 100),
        ("(0.0, 0.5), (0.2, 1.0)", 0, 40),
        ("[0, 0.5, 0.5, 1] or [0.5, 0, 1, 1]", 0, 0),
        ("Not [0.5, 0, 1, 1].\nAnswer: [0, 0.5, 0.5, 1]", 100, 100),
        ("[0, 50, 100, 100]", 0, 0),
    ],
)
def test_refcoco(refcoco_file, evaluate_constant, response, accuracy, mean_iou):
    summary = evaluate_constant(refcoco_file, ["a.jpg"], response)
    assert summary["by"]["split"]["testA"]["n"] == 2
    assert summary["accuracy"] == accuracy
    assert summary["metrics"]["mean_iou"] == pytest.approx(mean_iou)


def test_refcoco_pickle_may_hold_only_data(refcoco_file):
    refcoco_file.write_bytes(pickle.dumps([range(3)]))
    with pytest.raises(hopscope.InputError, match="may hold only plain data"):
        hopscope.read_questions(refcoco_file)


def test_visual_genome_relationships(tmp_path):
    mug, desk = (
        {"object_id": index, "names": [name], "x": index, "y": 0, "w": 9, "h": 9}
        for index, name in enumerate(["Mug", "desk"])
    )
    entry = {"image_id": 4, "relationships": [{"predicate": "ON", "subject": mug, "object": desk}] * 2}
    graph = hopscope.read_scene_graphs(write_json(tmp_path / "relationships.json", [entry]))["4"]
    assert [(relation.name, relation.object) for relation in graph.objects["0"].relations] == [("on", "1")]
    assert graph.objects["0"].name == "mug"
