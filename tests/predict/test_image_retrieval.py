"""Tests of retrieval by image: demo pools, balanced demos, the reranker's image neighbors, and the image encoder."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import dspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scripted import ColorEncoder, use_scripted_model
from support import write_jsonl

import hopscope
from hopscope import ImageFile, Nearest
from hopscope.backends.concurrency import parallel_map
from hopscope.backends.retrieval_encoder import RetrievalEncoder
from hopscope.config import ImageEncoderSettings
from hopscope.data.image_file import to_lazy_image
from hopscope.errors import ImageError, ModelError, RunDirectoryError
from hopscope.eval.program_diff import diff_programs
from hopscope.predict.predictor import get_retrieval_fields
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.runtime.file_transfer import deserialize_on_worker, serialize_for_worker
from hopscope.runtime.program_identity import describe_program
from hopscope.tuning.auto.reranker_fitting import fit_reranker
from hopscope.tuning.nearest_label import score_nearest_label
from hopscope.tuning.outcomes import run_and_score

QUESTION = "Which gate?"
COLORS = {"red": (255, 0, 0), "orange": (255, 90, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
REDDISH = (255, 20, 20)


def write_image(file, color):
    Image.new("RGB", (8, 8), color).save(file)
    return ImageFile(file)


def list_answers(demos):
    return [demo["answer"] for demo in demos]


def match_answer(example, prediction):
    return example.answer == prediction.answer


@pytest.fixture
def demos(tmp_path):
    return [
        {"image": write_image(tmp_path / f"{name}.png", color), "question": QUESTION, "answer": name}
        for name, color in COLORS.items()
    ]


@pytest.fixture
def query(tmp_path):
    return {"image": write_image(tmp_path / "query.png", REDDISH), "question": QUESTION}


@pytest.fixture
def program(demos):
    direct = hopscope.Direct()
    direct.predict.nearest = Nearest(demos, 2, ["image"], "nearest_first")
    return direct


@pytest.fixture(scope="module")
def gate_examples(tmp_path_factory):
    """Sixty images, of which the reddish ones have the label north, and the bluish ones south."""
    directory = tmp_path_factory.mktemp("gates")
    examples = []
    for index in range(60):
        label, color = ("north", (255, index, 0)) if index % 2 else ("south", (0, index, 255))
        image = write_image(directory / f"{index}.png", color)
        examples.append(dspy.Example(image=image, question=QUESTION, answer=label).with_inputs("image", "question"))
    return examples


@pytest.fixture(scope="module")
def reranked_program(gate_examples):
    with use_scripted_model(lambda _: "gate"), dspy.context(image_encoder=ColorEncoder()):
        program = hopscope.Direct()
        outcomes = [run_and_score(program, match_answer, example) for example in gate_examples]
        return RerankedProgram(program, fit_reranker(gate_examples, outcomes, use_image_neighbors=True))


@pytest.mark.parametrize(
    ("order", "expected"), [("nearest_last", ["orange", "red"]), ("nearest_first", ["red", "orange"])]
)
def test_demos_are_retrieved_by_image_in_order(color_encoder, demos, query, order, expected):
    assert list_answers(Nearest(demos, 2, ["image"], order).retrieve_demos(query)) == expected


def test_retrieval_by_both_needs_a_similar_image_and_similar_text(color_encoder, demos, query):
    demos[0]["question"] = "How many wheels does it have?"
    demos.reverse()
    answers = {
        pool.kind: list_answers(pool.retrieve_demos(query))
        for pool in (Nearest(demos, 1, by) for by in (["image"], ["question"], ["image", "question"]))
    }
    assert answers == {"image": ["red"], "text": ["blue"], "both": ["orange"]}


@pytest.mark.parametrize("by", [["image"], ["question"], ["image", "question"]])
def test_own_image_under_another_path_is_not_retrieved(color_encoder, demos, tmp_path, by):
    copy = ImageFile(shutil.copy(demos[0]["image"].path, tmp_path / "copy.png"))
    retrieved = Nearest(demos, 4, by).retrieve_demos({"image": [copy], "question": "What color?"})
    assert set(list_answers(retrieved)) == {"orange", "green", "blue"}


def test_own_pixels_in_another_format_are_not_retrieved(color_encoder, demos, tmp_path):
    inputs = {"image": write_image(tmp_path / "red.bmp", COLORS["red"])}
    assert list_answers(Nearest(demos, 1, ["image"]).retrieve_demos(inputs)) == ["orange"]


def test_call_without_an_image_falls_back_to_the_text(color_encoder, demos):
    demos[2]["question"] = "How many wheels?"
    pool = Nearest(demos, 1, ["image", "question"])
    assert list_answers(pool.retrieve_demos({"image": None, "question": "How many doors?"})) == ["green"]


def test_text_retrieval_reads_no_remote_image_or_other_file(tmp_path):
    image = dspy.Image("http://127.0.0.1:0/cat.png")
    demos = [{"image": image, "question": QUESTION, "answer": "own"}, {"question": "Why?", "answer": "other"}]
    inputs = {"image": image, "question": QUESTION, "notes": tmp_path / "missing.txt"}
    assert list_answers(Nearest(demos, 2, ["question"]).retrieve_demos(inputs)) == ["other"]


def test_new_demo_supersedes_only_one_with_its_image(demos):
    pool = Nearest(demos, 2, ["question"], "nearest_first").with_demos([demos[0] | {"answer": "crimson"}])
    assert list_answers(pool.demos) == ["crimson", "orange", "green", "blue"]
    assert pool.order == "nearest_first"


@pytest.mark.parametrize(
    ("signature", "expected"),
    [("photo: dspy.Image, caption -> label", ["photo", "caption"]), ("caption -> label", [])],
)
def test_retrieval_by_both_needs_both_kinds_of_field(signature, expected):
    assert get_retrieval_fields(dspy.Signature(signature), "both") == expected


@pytest.mark.parametrize("change", [{"count": -1}, {"by": "image"}, {"order": "random"}])
def test_invalid_pool_setting_is_named(demos, change):
    with pytest.raises(hopscope.InputError, match=next(iter(change))):
        replace(Nearest(demos, 1, ["image"]), **change)


def test_retrieval_by_image_without_a_config_is_an_error(demos, query):
    with dspy.context(image_encoder=None), pytest.raises(ModelError, match=r"hopscope\.configure"):
        Nearest(demos, 1, ["image"]).retrieve_demos(query)


def test_saved_and_transferred_programs_send_the_same_prompt(color_encoder, program, query, tmp_path):
    hopscope.save_program(program, tmp_path / "tuned.json")
    with use_scripted_model(lambda _: "red"):
        program(**query)
        payload = serialize_for_worker(program)
        for demo in program.predict.nearest.demos:
            demo["image"].path.unlink()
        hopscope.load_program(tmp_path / "tuned.json")(**query)
        deserialize_on_worker(payload, tmp_path)(**query)
        original, loaded, transferred = dspy.settings.lm.engine.requests
    assert len(original.images) == 3
    assert loaded == original
    assert transferred == original


def test_diff_shows_the_order_of_demos(program):
    before = describe_program(program)
    program.predict.nearest = replace(program.predict.nearest, order="nearest_last")
    assert "nearest_first" in "".join(diff_programs(before, describe_program(program)))


def test_run_is_not_resumed_with_another_encoder(color_encoder, scripted_model, program, tmp_path, monkeypatch):
    data = write_jsonl(tmp_path / "questions.jsonl", [{"image": "red.png", "question": QUESTION, "answer": "yes"}])
    hopscope.evaluate(data, program=program, out=tmp_path / "run")
    monkeypatch.setattr(ColorEncoder, "get_revision", lambda _: "other")
    with pytest.raises(RunDirectoryError, match="image_encoder"):
        hopscope.evaluate(data, program=program, out=tmp_path / "run")


@given(st.lists(st.sampled_from("abcd"), max_size=30), st.integers(0, 12))
def test_balanced_demos_differ_by_at_most_one_until_a_label_runs_out(labels, count):
    selected = Counter(list_answers(hopscope.select_balanced_demos([{"answer": label} for label in labels], count)))
    assert selected.total() == min(count, len(labels))
    for label in set(labels):
        assert selected[label] >= min(labels.count(label), max(selected.values(), default=0) - 1)


def test_saved_reranker_proposes_the_label_of_similar_images(color_encoder, reranked_program, query, tmp_path):
    hopscope.save_program(reranked_program, tmp_path / "tuned.json")
    program = hopscope.load_program(tmp_path / "tuned.json")
    with use_scripted_model(lambda _: "gate"):
        assert program(**query).answer == "north"
        assert program(image=write_image(tmp_path / "sky.png", (20, 20, 255)), question=QUESTION).answer == "south"


def test_reranker_refuses_another_encoder(color_encoder, reranked_program, query, monkeypatch):
    monkeypatch.setattr(ColorEncoder, "get_revision", lambda _: "other")
    with use_scripted_model(lambda _: "gate"), pytest.raises(ModelError, match="revision mean-color"):
        reranked_program(**query)


@pytest.mark.parametrize("embedding", ["not base64", "", "AHw=", "ADw="])
def test_invalid_saved_embedding_is_rejected(reranked_program, tmp_path, embedding):
    file = tmp_path / "tuned.json"
    hopscope.save_program(reranked_program, file)
    content = json.loads(file.read_text())
    content["choice"]["image_index"]["embeddings"]["new"] = embedding
    file.write_text(json.dumps(content))
    with pytest.raises(hopscope.InputError, match="image_index"):
        hopscope.load_program(file)


def test_nearest_label_is_scored_without_the_example_itself(color_encoder, gate_examples):
    mislabeled = gate_examples[0].copy(answer="west").with_inputs("image", "question")
    assert score_nearest_label([mislabeled, *gate_examples[1:6:2]], match_answer) == 0.75


def test_nearest_label_by_text_is_not_that_of_the_same_question():
    questions = {"Who runs?": "Ann", "Who runs fast?": "Ann", "Why?": "rain"}
    examples = [
        dspy.Example(question=text, answer=answer).with_inputs("question") for text, answer in questions.items()
    ]
    assert score_nearest_label(examples, match_answer, "text") == pytest.approx(2 / 3)


@pytest.mark.slow
def test_real_encoder_batches_caches_and_finds_the_source_of_a_crop(photos, tmp_path, monkeypatch):
    from hopscope.backends.engine.retrieval_model import RetrievalModel

    batch_sizes = []
    compute_embeddings = RetrievalModel.compute_embeddings

    def record_batch(model, images):
        batch_sizes.append(len(images))
        return compute_embeddings(model, images)

    monkeypatch.setattr(RetrievalModel, "compute_embeddings", record_batch)
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path))
    names = ["cat", "coffee", "woman"]
    demos = [{"image": ImageFile(photos / f"{name}.jpg"), "answer": name} for name in names]
    crops = [demo["image"].to_pil().crop((60, 30, 400, 280)) for demo in demos]
    pool = Nearest(demos, 1, ["image"])
    encoder = RetrievalEncoder(ImageEncoderSettings())
    with dspy.context(image_encoder=encoder, num_threads=6):
        retrieved = parallel_map(lambda crop: pool.retrieve_demos({"image": crop})[0], crops * 2)
    assert list_answers(retrieved) == names * 2
    assert sum(batch_sizes) == 6
    assert len(batch_sizes) < 6

    images = [to_lazy_image(crop) for crop in crops]
    cached_embeddings = RetrievalEncoder(ImageEncoderSettings()).embed_images(images)
    assert np.array_equal(cached_embeddings, encoder.embed_images(images))
    assert sum(batch_sizes) == 6
    with pytest.raises(ImageError, match="can't be decoded"):
        encoder.embed_images([to_lazy_image(b"no image")])
