"""`score` reproduces the official scorers' results on published predictions, with no option."""

import pytest

import hopscope

pytestmark = pytest.mark.slow

MMMU_KEY = "mmmu/answer_dict_val.json"
SCIENCEQA = "scienceqa/problems.json.gz"
TEXTVQA = "textvqa/TextVQA_0.5.1_val.json"


@pytest.fixture(scope="module")
def score_published(real_data):
    def score(questions, predictions=None):
        directory = real_data / "published"
        return hopscope.score(directory / questions, directory / (predictions or questions))

    return score


def assert_summary(summary, task, count, accuracy):
    assert summary["task"] == task
    assert summary["n"] == count
    assert round(summary["accuracy"], 2) == accuracy


@pytest.mark.parametrize(
    ("questions", "predictions", "task", "count", "accuracy"),
    [
        (MMMU_KEY, "mmmu/llava1.5_13b_val.json", "mmmu", 450, 35.56),
        (MMMU_KEY, "mmmu/qwen_vl_total_val_output.json", "mmmu", 450, 36.89),
        (MMMU_KEY, "mmmu/llava1.5_13b_output.json", "mmmu", 450, 35.78),
        (MMMU_KEY, "mmmu/qwen_vl_output.json", "mmmu", 450, 34.67),
        ("mathvista/testmini.json", "mathvista/output_bard.json", "mathvista", 500, 36.60),
        ("mathvista/testmini.json", "mathvista/output_llava_llama_2_13b.json", "mathvista", 500, 26.00),
        (TEXTVQA, "textvqa/llava-v1.5-13b.jsonl", "textvqa", 2511, 61.54),
        (TEXTVQA, "textvqa/zero_shot_val.jsonl.gz", "textvqa", 2511, 66.96),
        ("chartqa/test_human.json", "chartqa/results_test_human.json", "chartqa", 634, 82.02),
        ("chartqa/test_augmented.json", "chartqa/results_test_augmented.json", "chartqa", 635, 94.80),
        ("docvqa/val_v1.0.json", "docvqa/predictions.jsonl", "docvqa", 507, 55.30),
        ("mmstar/llava_next_yi_34b_MMStar.xlsx", None, "mmstar", 750, 50.27),
        ("nlvr2/test1.json.gz", "nlvr2/ofa_huge.csv", "table", 3439, 47.83),
    ],
)
def test_accuracy(score_published, questions, predictions, task, count, accuracy):
    assert_summary(score_published(questions, predictions), task, count, accuracy)


@pytest.mark.parametrize(
    ("file", "task", "count", "accuracy", "unparsed_count"),
    [
        ("mmmu/llava1.5_13b_output.json", "mmmu", 450, 35.56, 2),
        ("mmmu/qwen_vl_output.json", "mmmu", 450, 34.44, 31),
        ("mmmu_pro/gpt-4o_standard(10 options)_cot.jsonl.gz", "mmmu_pro", 883, 53.68, 0),
        ("mmmu_pro/gpt-4o_standard(10 options)_direct.jsonl", "mmmu_pro", 883, 38.28, 3),
        ("mmmu_pro/gpt-4o_vision_cot.jsonl.gz", "mmmu_pro", 883, 50.40, 0),
        ("mmmu_pro/gpt-4o_vision_direct.jsonl", "mmmu_pro", 883, 41.90, 23),
    ],
)
def test_unparsed_mmmu_responses_are_wrong(score_published, file, task, count, accuracy, unparsed_count):
    summary = score_published(file)
    assert_summary(summary, task, count, accuracy)
    assert summary["no_choice"] + summary["errors"] == unparsed_count


@pytest.mark.parametrize(
    ("predictions", "accuracy", "image_accuracy", "unparsed_count"),
    [
        ("llava-v1.5-13b_result.outputs.json", 74.08, 71.34, 22),
        ("llava-v1.5-13b_result.json", 74.08, 71.34, 22),
        ("test_sqa_llava_13b_v0.outputs.json.gz", 91.07, 88.06, 0),
        ("test_sqa_llava_13b_v0.json.gz", 91.07, 88.06, 0),
    ],
)
def test_scienceqa(score_published, predictions, accuracy, image_accuracy, unparsed_count):
    summary = score_published(SCIENCEQA, f"scienceqa/{predictions}")
    assert_summary(summary, "scienceqa", 2149, accuracy)
    assert round(summary["metrics"]["image_accuracy"], 2) == image_accuracy
    assert summary["no_choice"] == unparsed_count


@pytest.mark.parametrize("questions", ["questions.jsonl", "Your_Results"])
@pytest.mark.parametrize(
    ("predictions", "accuracy", "perception", "cognition", "unparsed_count"),
    [("llava-v1.5-13b.jsonl", 80.81, 1489.51, 272.86, 3), ("LaVIN", 61.36, 973.88, 265.71, 4)],
)
def test_mme(score_published, questions, predictions, accuracy, perception, cognition, unparsed_count):
    summary = score_published(f"mme/{questions}", f"mme/{predictions}")
    assert_summary(summary, "mme", 1188, accuracy)
    assert summary["metrics"] == pytest.approx({"perception": perception, "cognition": cognition}, abs=0.005)
    assert summary["no_choice"] + summary["errors"] == unparsed_count


def test_okvqa_table(real_data):
    summary = hopscope.score(real_data / "okvqa/val_table.csv", real_data / "okvqa/llama2_predictions.csv")
    assert_summary(summary, "table", 2145, 58.14)


def test_okvqa_official_layout(real_data):
    directory = real_data / "okvqa"
    summary = hopscope.score(
        directory / "OpenEnded_mscoco_val2014_questions.json",
        directory / "llama2_predictions.csv",
        answers=directory / "mscoco_val2014_annotations.json",
    )
    assert_summary(summary, "okvqa", 145, 58.07)


def test_pope(real_data):
    summary = hopscope.score(real_data / "pope/coco_pope_adversarial.json", real_data / "pope/llava-v1.5-13b.jsonl")
    assert_summary(summary, "pope", 3000, 85.50)
    assert round(summary["metrics"]["f1"], 2) == 84.46


def test_gqa(real_data):
    summary = hopscope.score(real_data / "gqa/testdev_balanced_questions.json", real_data / "gqa/llava-v1.5-13b.jsonl")
    assert_summary(summary, "gqa", 2853, 65.23)
    assert [group["correct"] for group in summary["by_hops"].values()] == [1018, 747, 96]


def test_vqav2_groups(real_data):
    questions = real_data / "vqav2/questions.json.gz"
    annotations = real_data / "vqav2/annotations.json.gz"
    samples = hopscope.read_questions(questions, answers=annotations).examples
    predictions = [{"question_id": sample.id, "answer": "yes"} for sample in samples]
    summary = hopscope.score(questions, predictions, answers=annotations)
    groups = summary["by"]["answer_type"]
    assert summary["task"] == "vqav2"
    assert summary["n"] == 2962
    assert list(groups) == ["number", "other", "yes/no"]
    assert groups["yes/no"]["accuracy"] > 50
    assert groups["other"]["accuracy"] < 2
