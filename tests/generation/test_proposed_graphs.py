"""Tests for `ProposeSceneGraph`, which builds a scene graph for an image that has none."""

import dspy
import pytest
from scripted import build_scripted_lm, use_scripted_model

import hopscope

LEFT_BOX = (0.1, 0.1, 0.3, 0.8)
RIGHT_BOX = (0.32, 0.1, 0.5, 0.8)
HAND_BOX = (0.15, 0.3, 0.2, 0.35)  # inside LEFT_BOX
HOLDING_QUESTION = "What is the person holding?"


class StubDetector:
    """A closed-set grounder with a fixed score for each box of each label."""

    def __init__(self, scores_by_label):
        self.scores_by_label = scores_by_label
        self.labels = list(scores_by_label)

    def ground(self, image, phrases):
        return [self.build_grounding(phrase) for phrase in phrases]

    def build_grounding(self, label):
        score_by_box = self.scores_by_label[label]
        scores = tuple(score_by_box.values())
        return hopscope.Grounding(label, max(scores), found=True, boxes=tuple(score_by_box), box_scores=scores)


class RecordingGrounder:
    """An open-vocabulary grounder that records its phrases and finds nothing."""

    def ground(self, image, phrases):
        self.phrases = phrases
        return [hopscope.Grounding(phrase, score=0, found=False) for phrase in phrases]


class StubChecker(dspy.Module):
    """Answers from `responses`, and any other question with yes."""

    def __init__(self, responses):
        super().__init__()
        self.responses = responses

    def forward(self, image, question):
        return dspy.Prediction(answer=self.responses.get(question, "Yes"))


@pytest.fixture
def propose_objects(photos):
    def propose(scores_by_label, responses):
        program = hopscope.ProposeSceneGraph(StubDetector(scores_by_label), StubChecker(responses))
        return program(hopscope.ImageFile(photos / "cat.jpg")).graph.objects

    return propose


def format_object(scene_object):
    return " ".join([*scene_object.attributes, scene_object.name])


def format_relations(objects):
    """Return each relation other than left and right as a phrase."""
    return {
        f"{format_object(subject)} {relation.name} {format_object(objects[relation.object])}"
        for subject in objects.values()
        for relation in subject.relations
        if not relation.name.startswith("to the")
    }


def test_people_get_clothing_held_objects_and_seats(propose_objects):
    detections = {
        "person": {LEFT_BOX: 0.99, RIGHT_BOX: 0.98},
        "bench": {(0.0, 0.5, 0.22, 0.8): 0.95},
        "sports ball": {HAND_BOX: 0.95},
    }
    responses = {
        HOLDING_QUESTION: "A ball.",
        "What is the person sitting on?": "Bench",
        "What is the person wearing?": "A ski jacket and jeans",
        "What color is the person's jacket?": "Light blue",
    }
    assert format_relations(propose_objects(detections, responses)) == {
        "person holding ball",
        "person sitting on bench",
        "person wearing blue top",
        "person next to person",
    }


@pytest.mark.parametrize(
    ("responses", "expected"),
    [
        pytest.param({HOLDING_QUESTION: "Mug"}, {"person holding cup"}, id="confirmed"),
        pytest.param({HOLDING_QUESTION: "Kite"}, set(), id="out-of-reach"),
        pytest.param({HOLDING_QUESTION: "Cup", "Is the person holding the cup?": "No"}, set(), id="denied"),
    ],
)
def test_action_needs_the_boxes_an_open_answer_and_a_confirmation(propose_objects, responses, expected):
    detections = {"person": {LEFT_BOX: 0.99}, "cup": {HAND_BOX: 0.95}, "kite": {(0.8, 0, 0.9, 0.1): 0.95}}
    assert format_relations(propose_objects(detections, responses)) == expected


def test_uncertain_and_duplicate_detections_are_dropped(propose_objects):
    detections = {
        "dog": {LEFT_BOX: 0.99, RIGHT_BOX: 0.6},
        "cat": {LEFT_BOX: 0.92},
        "dining table": {(0.6, 0.6, 1, 1): 0.95},
    }
    assert sorted(map(format_object, propose_objects(detections, {}).values())) == ["dog", "table"]


def test_tv_is_called_a_screen_and_a_tiny_object_gets_no_support(propose_objects):
    detections = {
        "tv": {(0.2, 0.4, 0.5, 0.7): 0.99},
        "cup": {(0.6, 0.5, 0.65, 0.55): 0.99},
        "dining table": {(0.1, 0.4, 0.9, 1): 0.95},
    }
    objects = propose_objects(detections, {"What is the screen on?": "Table", "What is the cup on?": "Table"})
    assert sorted(map(format_object, objects.values())) == ["cup", "screen", "table"]
    assert format_relations(objects) == {"screen on table"}


def test_open_vocabulary_grounder_gets_normalized_object_names(photos):
    description = (
        "The image shows two people in dark shirts by a fire hydrant. In his right hand is an orange, for fun."
    )
    grounder = RecordingGrounder()
    program = hopscope.ProposeSceneGraph(grounder)
    program.list_things.lm = build_scripted_lm(lambda _: description)
    with use_scripted_model(lambda message: "concept" if "fun" in message else "object"):
        program(hopscope.ImageFile(photos / "cat.jpg"))
    assert grounder.phrases == ["person", "fire hydrant", "orange"]


@pytest.mark.slow
def test_real_model_names_the_objects_in_an_image(photos):
    grounder = RecordingGrounder()
    with hopscope.using(hopscope.load_config(overrides=["vlm.image_size=512"])):
        hopscope.ProposeSceneGraph(grounder)(hopscope.ImageFile(photos / "coffee.jpg"))
    assert {"saucer", "spoon"} <= set(grounder.phrases)
    assert not any("image" in phrase for phrase in grounder.phrases)
