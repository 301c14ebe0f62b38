"""`diagnose`: the cause of each answer, the probes that are asked, resuming, and what other commands do with causes."""

import json

import dspy
import pytest
from scripted import build_scripted_config
from support import invoke_cli, read_jsonl, write_jsonl

import hopscope
from hopscope.core.steps import Decomposition
from hopscope.data.image_file import ImageFile
from hopscope.errors import RequestError
from hopscope.eval.diagnosis.feedback import describe_failures
from hopscope.eval.diagnosis.step_sources import StepFinder
from hopscope.grounding.configured import ConfiguredGrounder

WHOLE = "Where does the dish on the stove come from?"
FIRST = "Which dish is on the stove?"
SECOND = "Where does paella come from?"
STEPS = [
    {"question": FIRST, "answer": "paella", "relation": "on", "type": "visual", "box": [0.1, 0.1, 0.5, 0.5]},
    {"question": SECOND, "answer": "Spain", "relation": "origin", "type": "beyond-visual"},
]
CORRECT_RESPONSES = {WHOLE: "Spain", FIRST: "paella", SECOND: "Spain"}
LARGE_MODEL_SETTINGS = ["vlm.backend=openai", "vlm.url=http://127.0.0.1", "vlm.model=large"]  # it is also the judge
JUDGE_PHRASE = "Given answer:"
CLASSIFIER_PHRASE = "beyond-visual"


class Script:
    """The responses of `ScriptedProgram`, and the calls that it received."""

    def __init__(self):
        self.responses = {}
        self.calls = []
        self.verdicts = {JUDGE_PHRASE: "no", CLASSIFIER_PHRASE: "visual"}


class ScriptedProgram(dspy.Module):
    """Asks the scripted model, and says which view of the image it has."""

    def __init__(self):
        super().__init__()
        self.predict = hopscope.Direct()

    def forward(self, image, question, choices=None):
        view = "blind" if image is None else "image" if isinstance(image, ImageFile) else "crop"
        return self.predict(image=None, question=f"<{view}>{question}</>")


@pytest.fixture
def script(monkeypatch):
    script = Script()

    def respond(message):
        if "</>" not in message:
            response = next(verdict for phrase, verdict in script.verdicts.items() if phrase in message)
        else:
            view, _, question = message.partition("</>")[0].partition("<")[2].partition(">")
            script.calls.append((view, question))
            response = script.responses.get(question if view == "image" else (view, question), "nothing")
        if isinstance(response, Exception):
            raise response
        return response

    build_scripted_config(monkeypatch, respond)
    with hopscope.using(hopscope.load_config(None, LARGE_MODEL_SETTINGS)):
        yield script


@pytest.fixture
def run_command(tmp_path, photos, script):
    def run(command, responses, records=({},), out="run", **options):
        defaults = {"image": "cat.jpg", "question": WHOLE, "answer": "Spain", "steps": STEPS}
        file = write_jsonl(tmp_path / "questions.jsonl", [defaults | record for record in records])
        script.responses = CORRECT_RESPONSES | responses
        script.calls.clear()
        return command(file, images=photos, out=tmp_path / out, **{"program": ScriptedProgram(), **options})

    return run


@pytest.fixture
def diagnose(run_command):
    return lambda *arguments, **options: run_command(hopscope.diagnose, *arguments, **options)


def get_finding(summary):
    return summary.rows[0]["cause"], summary.rows[0]["failed_hop"]


@pytest.mark.parametrize(
    ("responses", "expected"),
    [
        ({}, (None, None)),
        ({WHOLE: "Italy", FIRST: "risotto", SECOND: "Mexico"}, ("perception", 1)),
        ({WHOLE: "Mexico", SECOND: "Mexico"}, ("knowledge", 2)),
        ({WHOLE: "Italy", FIRST: "It is paella"}, ("composition", None)),
        ({WHOLE: "The dish comes from Spain", FIRST: "risotto"}, ("wording", None)),
        ({FIRST: "risotto"}, ("shortcut", 1)),
    ],
)
def test_cause_follows_from_the_steps(diagnose, responses, expected):
    assert get_finding(diagnose(responses)) == expected


@pytest.mark.parametrize("first_step", [{"answer": None}, {"question": "Which dish on the stove is the paella?"}])
def test_a_step_without_a_known_answer_or_with_its_own_is_left_out(diagnose, script, first_step):
    summary = diagnose({WHOLE: "Italy"}, [{"steps": [STEPS[0] | first_step, STEPS[1]]}])
    assert script.calls == [("image", WHOLE), ("image", SECOND)]
    assert get_finding(summary) == ("unknown", None)
    assert summary["diagnosis"]["steps_left_out"] == 1


def test_an_answer_that_only_the_last_step_accepts_is_no_failure_of_composition(diagnose):
    steps = [STEPS[0], STEPS[1] | {"other_answers": ["Valencia"]}]
    assert get_finding(diagnose({WHOLE: "Valencia", SECOND: "Valencia"}, [{"steps": steps}])) == ("unknown", None)


@pytest.mark.parametrize(("response", "is_correct"), [("fries", True), ("vegetable", False)])
def test_other_answers_count_unless_the_question_spells_them_out(diagnose, response, is_correct):
    question = "Which fried vegetable is this?"
    step = {"question": question, "answer": "potato", "other_answers": ["fries", "vegetable"]}
    (row,) = diagnose({question: response}, [{"steps": [step]}]).rows
    assert row["diagnosis"]["probes"][0]["correct"] is is_correct


def test_steps_that_cannot_be_trusted_are_not_asked(diagnose, script, monkeypatch):
    def find_steps(_, sample, image):
        return Decomposition("model", sample.question_steps, "the writer is small")

    monkeypatch.setattr(StepFinder, "find_steps", find_steps)
    summary = diagnose({WHOLE: "Italy", FIRST: "risotto"})
    assert script.calls == [("image", WHOLE)]
    assert summary["diagnosis"]["unknown_reasons"] == {"the writer is small": 1}


def test_a_step_that_equals_the_question_reuses_its_answer(diagnose, script):
    summary = diagnose({WHOLE: "Italy"}, [{"steps": [{"question": WHOLE, "answer": "Spain"}]}])
    assert script.calls == [("image", WHOLE)]
    assert get_finding(summary) == ("perception", 1)


def test_remaining_questions_are_asked_unless_a_step_has_their_text(diagnose):
    remaining = "Where does the dish on the left stove come from?"
    steps = [
        {"question": "Which stove is lit?", "answer": "left", "remaining_question": remaining},
        STEPS[0] | {"remaining_question": SECOND},
        STEPS[1],
    ]
    (row,) = diagnose({WHOLE: "Italy", remaining: "Spain"}, [{"steps": steps}]).rows
    probes = [probe for probe in row["diagnosis"]["probes"] if probe["kind"] == "remaining"]
    assert [(probe["hop"], probe["question"], probe["correct"]) for probe in probes] == [(1, remaining, True)]


@pytest.mark.parametrize(
    ("crop_response", "options", "expected"),
    [("paella", {}, True), ("rice", {}, False), ("paella", {"crops": False}, None)],
)
def test_a_failed_step_is_asked_on_a_crop(diagnose, crop_response, options, expected):
    (row,) = diagnose({WHOLE: "Italy", FIRST: "risotto", ("crop", FIRST): crop_response}, **options).rows
    assert row["diagnosis"]["crop_fixes"] is expected


def test_the_grounder_locates_a_step_without_a_box(diagnose, monkeypatch):
    boxes = {"stove": (0.2, 0.3, 0.6, 0.5), "paella": (0.3, 0.1, 0.4, 0.35)}

    def ground(_, image, phrases):
        return [hopscope.Grounding(phrase, 1.0, True, (boxes[phrase],)) for phrase in phrases]

    monkeypatch.setattr(ConfiguredGrounder, "ground", ground)
    steps = [STEPS[0] | {"box": None, "object_names": list(boxes)}, STEPS[1]]
    (row,) = diagnose({WHOLE: "Italy", FIRST: "risotto"}, [{"steps": steps}]).rows
    assert row["diagnosis"]["probes"][-1]["box"] == [0.2, 0.1, 0.6, 0.5]


def test_a_program_that_needs_its_image_is_still_diagnosed(diagnose, caplog):
    summary = diagnose({("blind", WHOLE): ValueError("no image")})
    assert get_finding(summary) == (None, None)
    assert "without the image are omitted" in caplog.text


def test_the_judge_finds_wording_that_the_rules_miss(diagnose, script):
    script.verdicts[JUDGE_PHRASE] = "yes"
    assert get_finding(diagnose({WHOLE: "España"})) == ("wording", None)


def test_the_rules_decide_if_the_judge_gives_no_verdict(diagnose, script):
    script.verdicts[JUDGE_PHRASE] = RequestError("the request was refused")
    assert get_finding(diagnose({WHOLE: "Italy"})) == ("composition", None)


def test_the_judge_gives_the_type_of_a_failed_step_without_one(diagnose, script):
    script.verdicts[CLASSIFIER_PHRASE] = "beyond-visual"
    summary = diagnose({WHOLE: "Peru", SECOND: "Peru"}, [{"steps": [STEPS[0], STEPS[1] | {"type": None}]}])
    assert get_finding(summary) == ("knowledge", 2)


def test_summary_has_shares_and_step_accuracies(diagnose):
    records = [{}, {"image": "coffee.jpg", "question": "Origin?"}, {"image": "woman.jpg", "question": "Country?"}]
    summary = diagnose({"Country?": "It is Spain"}, records)
    assert {cause: share["share"] for cause, share in summary["by_cause"].items() if share["n"]} == {
        "composition": 50,
        "wording": 50,
    }
    assert summary["diagnosis"]["composition_gap"]["share"] == pytest.approx(100 / 3)
    assert summary["diagnosis"]["steps_by_relation"]["on"]["n"] == 3
    assert [advice["cause"] for advice in summary["diagnosis"]["advice"]] == ["composition", "wording"]


def test_a_finished_evaluation_is_reused_and_its_figures_stay(run_command, diagnose, script, tmp_path):
    plain_summary = run_command(hopscope.evaluate, {WHOLE: "Italy"})
    summary = diagnose({})
    assert script.calls == [("image", FIRST), ("image", SECOND)]
    assert {key: summary[key] for key in plain_summary} == plain_summary
    assert json.loads((tmp_path / "run/summary.json").read_text()) == summary


def test_a_rerun_asks_only_the_failed_probes(diagnose, script):
    records = [{}, {"question": "Origin?", "steps": [{"question": "Dish?", "answer": "paella"}]}]
    summary = diagnose({WHOLE: "Italy", "Dish?": ValueError("overloaded")}, records)
    assert (summary["errors"], summary["diagnosis"]["errors"]) == (0, 1)
    assert "cause" not in summary.rows[1]
    summary = diagnose({"Dish?": "paella"}, records)
    assert script.calls == [("image", "Dish?")]
    assert [row["cause"] for row in summary.rows] == ["composition", "composition"]


def test_an_interrupted_diagnosis_resumes(diagnose, script):
    with pytest.raises(hopscope.CostLimitError):
        diagnose({WHOLE: "Italy", SECOND: hopscope.CostLimitError("the limit is reached")})
    assert get_finding(diagnose({})) == ("composition", None)
    assert ("image", WHOLE) not in script.calls


def test_a_failed_question_keeps_its_row(diagnose, tmp_path):
    diagnose({"Origin?": ValueError("overloaded")}, [{}, {"question": "Origin?"}])
    rows = read_jsonl(tmp_path / "run/predictions.jsonl")
    assert {row["id"]: "cause" in row for row in rows} == {"1": True, "2": False}


def test_causes_follow_a_new_metric(run_command, diagnose):
    diagnose({WHOLE: "It is Spain"})
    assert "cause" not in run_command(hopscope.evaluate, {}, metric="contains").rows[0]
    assert get_finding(diagnose({})) == (None, None)


def test_a_dry_run_counts_the_probes_and_calls_no_model(run_command, script):
    def estimate(command):
        return run_command(lambda *arguments, **options: hopscope.estimate_cost(command, *arguments, **options), {})

    assert estimate(hopscope.diagnose)["calls"] >= estimate(hopscope.evaluate)["calls"] + len(STEPS)
    assert script.calls == []


def test_compare_shows_which_causes_a_change_fixed(run_command, diagnose, tmp_path):
    diagnose({WHOLE: "Italy"})
    run_command(hopscope.evaluate, {}, out="after")
    (comparison,) = hopscope.compare(tmp_path / "run", tmp_path / "after")["comparisons"]
    assert comparison["by_cause"]["composition"] == {"before": 1, "after": None, "fixed": 1, "broken": None}
    assert "composition 1 - 1 -" in " ".join(invoke_cli("compare", tmp_path / "run", tmp_path / "after").output.split())


def test_feedback_names_the_failed_step(script, photos):
    dataset = hopscope.read_questions([{"image": "cat.jpg", "question": WHOLE, "answer": "Spain", "steps": STEPS}])
    script.responses = CORRECT_RESPONSES | {SECOND: "Peru"}
    assert describe_failures(ScriptedProgram(), dataset, dataset.examples, {"1": "Peru"}, photos) == {
        "1": f'Step 2 of 2 fails (knowledge): asked alone, "{SECOND}" got "Peru", expected "Spain".'
    }


def test_command_prints_the_causes_and_what_to_try(run_command, monkeypatch):
    monkeypatch.setattr(hopscope, "load_program", lambda *_: ScriptedProgram())

    def invoke(file, images, out, program):
        server_options = [f"--set={setting}" for setting in LARGE_MODEL_SETTINGS]
        return invoke_cli("diagnose", file, "--images", images, "--out", out, *server_options)

    result = run_command(invoke, {WHOLE: "Italy", FIRST: "risotto"})
    assert result.exit_code == 0
    assert "perception │ 1 │ 100.0%" in " ".join(result.stdout.split())
    assert "- Perception: The model fails a visual step" in result.stdout


@pytest.mark.slow
def test_a_real_model_is_diagnosed(tmp_path, photos, small_config):
    steps = [
        {"question": "What animal is this?", "answer": "cat"},
        {"question": "What is the cat's name?", "answer": "Chelsea", "type": "beyond-visual"},
    ]
    record = {"image": "cat.jpg", "question": "What is this animal's name?", "answer": "Chelsea", "steps": steps}
    assert get_finding(hopscope.diagnose([record], images=photos, out=tmp_path, config=small_config)) == (
        "knowledge",
        2,
    )
