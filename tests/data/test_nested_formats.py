"""Nested records: field paths, conversations, batch outputs, Inspect logs and Label Studio exports."""

import base64
import json
import sys

import pytest
from support import write_json, write_jsonl

from hopscope import InputError, read_questions, score
from hopscope.data.embedded_images import resolve_image_path
from hopscope.data.field_paths import extract_fields

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

QUESTIONS = [
    {"id": "a", "question": "What is it?", "answer": "cat"},
    {"id": "b", "question": "Color?", "answer": "red"},
]


def get_answers(summary):
    return {row["id"]: row["answer"] for row in summary.rows}


@pytest.mark.parametrize(
    ("path", "expected"),
    [("meta.QA[0].gold_text", "cat"), ("meta.qa[-1].goldText", "dog"), ("meta.qa[*].gold_text", ["cat", "dog"])],
)
@pytest.mark.parametrize("encode", [dict, json.dumps, repr])
def test_field_path_lookup(path, expected, encode):
    record = {"meta": encode({"qa": [{"goldText": "cat"}, {"goldText": "dog"}]})}
    assert extract_fields(record, [path]) == {path: expected}


def test_field_paths_fill_every_role():
    record = {"info": {"key": "a", "files": ["x.jpg", "y.jpg"]}, "qa": [{"q": "Same?", "a": "no"}]}
    columns = ["id=info.key", "image=info.files[1]", "image=info.files[0]", "question=qa[0].q", "answer=qa[-1].a"]
    (sample,) = read_questions([record], columns=columns).examples
    assert sample.id == "a"
    assert sample.images == ("y.jpg", "x.jpg")
    assert sample.question == "Same?"
    assert sample.answer == "no"
    assert "qa" not in sample.metadata  # it holds the gold answer


def test_column_with_a_period_takes_precedence_over_a_path():
    record = {"question": "Who?", "a.b": "cat", "a": {"b": "dog"}}
    assert read_questions([record], columns=["answer=a.b"]).examples[0].answer == "cat"


def test_path_that_no_record_has_is_an_error():
    with pytest.raises(InputError, match=r"has no column meta\.label for the answer"):
        read_questions([{"question": "Who?", "meta": {"gold": "cat"}}], columns=["answer=meta.label"])


def test_prediction_path_that_one_record_lacks_is_a_failure():
    predictions = [{"id": "a", "result": None}, {"id": "b", "result": {"steps": [{"final": "red"}]}}]
    summary = score(QUESTIONS, predictions, columns=["prediction=result.steps[0].final"])
    assert get_answers(summary) == {"a": None, "b": "red"}


def build_conversation(*texts):
    return [{"from": ("human", "gpt")[index % 2], "value": text} for index, text in enumerate(texts)]


@pytest.mark.parametrize(
    "record",
    [
        {"image": "x.png", "conversations": build_conversation("<image>\nWhat color?", "red")},
        {"image": "x.png", "conversations": build_conversation("What color?\n<image>", "red")},
        {"image": "x.png", "conversations": json.dumps(build_conversation("What color?", "red"))},
        {
            "images": ["x.png"],
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": [{"type": "image", "text": None}, {"type": "text", "text": "What color?"}]},
                {"role": "assistant", "content": [{"type": "text", "text": "red"}]},
            ],
        },
        {
            "messages": [
                {
                    "role": "user",
                    "content": [
                        {"type": "text", "text": "What color?"},
                        {"type": "image_url", "image_url": {"url": "file://x.png"}},
                    ],
                }
            ],
            "label": "red",
        },
    ],
)
def test_conversation_layouts(record):
    (sample,) = read_questions([record]).examples
    assert sample.question == "What color?"
    assert sample.images == ("x.png",)
    assert sample.answers == ("red",)


def test_images_inside_a_message_keep_their_positions():
    parts = ["Is", {"type": "image", "image": "x.png"}, "larger than", {"type": "image", "image": "y.png"}]
    (sample,) = read_questions([{"messages": [{"role": "user", "content": parts}]}]).examples
    assert sample.question == "Is\n<image 1>\nlarger than\n<image 2>"
    assert sample.images == ("x.png", "y.png")


def test_each_turn_of_a_conversation_is_a_sample():
    record = {"id": "a", "image": "x.png", "conversations": build_conversation("<image>\nWho?", "cat", "Color?", "red")}
    samples = read_questions([record]).examples
    assert [(sample.id, sample.image, sample.answer) for sample in samples] == [
        ("a#1", "x.png", "cat"),
        ("a#2", "x.png", "red"),
    ]


def test_reply_beside_a_gold_column_is_the_prediction():
    records = [{"id": "a", "label": "cat", "conversations": build_conversation("What is it?", "dog")}]
    assert get_answers(score(records, records)) == {"a": "dog"}


def test_conversation_is_not_scored_against_itself():
    records = [{"id": "a", "conversations": build_conversation("What is it?", "cat")}]
    with pytest.raises(InputError, match="has no prediction"):
        score(records, records)


def build_openai_output(body):
    return {"id": "batch_req_1", "custom_id": "b", "response": {"status_code": 200, "body": body}, "error": None}


REASONING_ITEM = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Blue?"}]}
OPENAI_FAILURE = {"id": "batch_req_0", "custom_id": "a", "response": None, "error": {"code": "batch_expired"}}
BATCH_OUTPUTS = {
    "openai_chat": [OPENAI_FAILURE, build_openai_output({"choices": [{"message": {"content": "red"}}]})],
    "openai_responses": [
        {"custom_id": "a", "response": {"status_code": 400, "body": {"error": {"message": "Invalid image"}}}},
        build_openai_output(
            {"output": [REASONING_ITEM, {"type": "message", "content": [{"type": "output_text", "text": "red"}]}]}
        ),
    ],
    "anthropic": [
        {
            "custom_id": "a",
            "result": {"type": "errored", "error": {"type": "error", "error": {"message": "Overloaded"}}},
        },
        {
            "custom_id": "b",
            "result": {
                "type": "succeeded",
                "message": {"content": [{"type": "thinking", "thinking": "Blue?"}, {"type": "text", "text": "red"}]},
            },
        },
    ],
    "gemini": [
        {"key": "a", "response": {"candidates": [{"finishReason": "SAFETY"}]}},
        {
            "key": "b",
            "response": {"candidates": [{"content": {"parts": [{"text": "Blue?", "thought": True}, {"text": "red"}]}}]},
        },
    ],
    "vertex": [
        {
            "request": {"contents": [{"role": "user", "parts": [{"text": "Color?"}, {"fileData": {"fileUri": "x"}}]}]},
            "response": {"candidates": [{"content": {"parts": [{"text": "red"}]}}]},
            "status": "",
        },
        {"request": {"contents": [{"parts": [{"text": "What is it?"}]}]}, "response": {}, "status": "Bad Request"},
    ],
}


@pytest.mark.parametrize("provider", BATCH_OUTPUTS)
def test_batch_outputs(tmp_path, provider):
    summary = score(QUESTIONS, write_jsonl(tmp_path / "output.jsonl", BATCH_OUTPUTS[provider]))
    assert get_answers(summary) == {"a": None, "b": "red"}


def build_inspect_sample(sample_id, question, target, response, epoch=1):
    content = [{"type": "reasoning", "reasoning": "A dog?"}, {"type": "text", "text": response}]
    return {
        "id": sample_id,
        "epoch": epoch,
        "input": question,
        "target": target,
        "output": {"choices": [{"message": {"role": "assistant", "content": content}}]},
        "metadata": {"topic": "pets", "label": "unrelated"},
    }


def write_inspect_log(file, samples, compression=zipfile.ZIP_ZSTANDARD):
    header = {"version": 2, "status": "success", "eval": {"task": "pets"}, "results": {"total_samples": len(samples)}}
    if file.suffix == ".json":
        return write_json(file, header | {"samples": samples})
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("header.json", json.dumps(header))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
    return file


@pytest.mark.parametrize(
    ("name", "compression"),
    [("log.json", None), ("log.eval", zipfile.ZIP_ZSTANDARD), ("log.eval", zipfile.ZIP_DEFLATED)],
)
def test_inspect_log(tmp_path, caplog, name, compression):
    samples = [
        build_inspect_sample("a", "What is it?", "cat", "cow", epoch=2),
        build_inspect_sample("a", "What is it?", "cat", "cat"),
        build_inspect_sample("b", "Color?", "red", "red") | {"error": {"message": "Timeout"}},
    ]
    log = write_inspect_log(tmp_path / name, samples, compression)
    assert get_answers(score(QUESTIONS, log)) == {"a": "cat", "b": None}
    assert score(log, log, by=["topic"])["by"]["topic"]["pets"]["accuracy"] == 50
    assert "only epoch 1 is read" in caplog.text


def test_inspect_image_attachment(tmp_path, photos):
    content = (photos / "cat.jpg").read_bytes()
    parts = [{"type": "image", "image": "attachment://1f"}, {"type": "text", "text": "What is it?"}]
    sample = build_inspect_sample(1, [{"role": "user", "content": parts}], "cat", "cat")
    sample["attachments"] = {"1f": f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"}
    (parsed,) = read_questions(write_inspect_log(tmp_path / "log.eval", [sample])).examples
    assert resolve_image_path(tmp_path, parsed.image).read_bytes() == content


def test_invalid_inspect_archive_is_named(tmp_path):
    (tmp_path / "log.eval").write_text("not an archive")
    with pytest.raises(InputError, match=r"log\.eval: can't be read as an Inspect log"):
        score(QUESTIONS, tmp_path / "log.eval")


def build_annotation(text, control="reply", **attributes):
    return {"result": [{"from_name": control, "type": "textarea", "value": {"text": [text]}}], **attributes}


def build_label_studio_task(task_id, annotations, predictions=()):
    data = {"image": "/data/upload/3/0a1b-my%20cat.jpg", "question": f"Question {task_id}?"}
    return {"id": task_id, "data": data, "annotations": annotations, "predictions": list(predictions)}


def test_label_studio_annotations_are_gold(tmp_path):
    tasks = [
        build_label_studio_task(1, [build_annotation("cat"), build_annotation("kitten")]),
        build_label_studio_task(2, [build_annotation("dog", was_cancelled=True)]),
        build_label_studio_task(3, [build_annotation("dog"), build_annotation("cat", ground_truth=True)]),
    ]
    samples = read_questions(write_json(tmp_path / "export.json", tasks)).examples
    assert {sample.id: sample.answers for sample in samples} == {"1": ("cat", "kitten"), "2": (), "3": ("cat",)}
    assert samples[0].image == "0a1b-my cat.jpg"


def test_label_studio_predictions_are_scored():
    tasks = [
        build_label_studio_task(1, [build_annotation("cat")]),
        build_label_studio_task(2, [build_annotation("cat")], [build_annotation("dog", model_version="v1")]),
    ]
    assert get_answers(score(tasks, tasks)) == {"1": None, "2": "dog"}


def test_one_of_several_label_studio_models_must_be_named():
    tasks = [
        build_label_studio_task(1, [build_annotation("cat")], [build_annotation("dog", model_version="v1")]),
        build_label_studio_task(2, [build_annotation("cat")], [build_annotation("cat", model_version="v2")]),
    ]
    with pytest.raises(InputError, match="v1_reply_prediction and v2_reply_prediction could each be the prediction"):
        score(tasks, tasks)
    assert get_answers(score(tasks, tasks, columns=["prediction=v2_reply_prediction"])) == {"1": None, "2": "cat"}


def test_one_of_several_label_studio_controls_must_be_named():
    tasks = [
        build_label_studio_task(1, [build_annotation("blurry", control="notes")]),
        build_label_studio_task(2, [build_annotation("cat")]),
    ]
    with pytest.raises(InputError, match=r"has no gold answers.*notes"):
        score(tasks, [{"id": 2, "prediction": "cat"}])
    assert score(tasks, [{"id": 2, "prediction": "cat"}], columns=["answer=reply"])["accuracy"] == 100


def test_follow_up_question_gets_the_earlier_messages_as_its_hint():
    texts = [("system", "Be brief."), ("user", "Who is this?"), ("assistant", "A chef."), ("user", "Where is he?")]
    rows = [{"messages": [{"role": role, "content": text} for role, text in texts], "answer": "kitchen"}]
    (sample,) = read_questions(rows).examples
    assert sample.hint == "Be brief.\nUser: Who is this?\nAssistant: A chef."
