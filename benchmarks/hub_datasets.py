"""Small synthetic data sets in the Hugging Face layouts of the benchmarks, for `lmms_eval_parity.py`.

Each case pairs rows with fixed responses, some correct and some wrong. No row comes from a real benchmark.
"""

import json
from dataclasses import dataclass, field

import datasets
from PIL import Image

OPTIONS = ["red", "blue", "green", "white"]
VOTES = ["red"] * 6 + ["dark red"] * 2 + ["maroon", "2"]
VOTE_RESPONSES = ["Red", "dark red", "two", "blue"]
LETTER_RESPONSES = ["B", "B. blue", "C", "B"]


@dataclass
class ParityCase:
    """One lmms-eval task. `extra_configs` maps the names of further hub configs to their rows."""

    lmms_task: str
    repository: str
    config: str
    split: str
    rows: list
    responses: list
    lmms_metric: str = "exact_match"
    lmms_scale: float = 100.0  # converts `lmms_metric` to hopscope's scale
    hopscope_metric: str | None = None  # a key of the summary's `metrics`; None for the headline accuracy
    extra_configs: dict = field(default_factory=dict)
    is_interleaved_only_in_hopscope: bool = False  # lmms-eval sends the images first, and `<image N>` as text


def create_image(index):
    """Return an image whose size, and so whose number of visual tokens, depends on `index`."""
    width, height = [(640, 480), (1700, 2200), (333, 500), (1024, 300)][index % 4]
    return Image.new("RGB", (width, height), (20 * index, 90, 160))


def build_rows(build_row, count=4):
    return [{"question": f"What color is the UK flag on car {index}?"} | build_row(index) for index in range(count)]


def build_vote_cases():
    annotations = [{"answer": vote, "answer_confidence": "yes", "answer_id": n + 1} for n, vote in enumerate(VOTES)]
    vqav2 = build_rows(
        lambda n: (
            {"question_type": "what color", "multiple_choice_answer": "red", "answers": annotations}
            | {"image_id": n, "answer_type": "other", "question_id": n, "image": create_image(n)}
        )
    )
    okvqa = build_rows(
        lambda n: (
            {"question_id": str(n), "image": create_image(n), "answers": VOTES}
            | {"question_type": "Vehicles and Transportation", "answer_type": "other"}
        )
    )
    textvqa = build_rows(
        lambda n: (
            {"image_id": f"{n:016x}", "question_id": n, "question_tokens": ["what"], "image": create_image(n)}
            | {"answers": VOTES, "image_classes": ["Car"], "set_name": "val", "ocr_tokens": ["UK"]}
        )
    )
    vizwiz = build_rows(
        lambda n: {"question_id": f"VizWiz_val_{n:08}", "image": create_image(n), "answers": VOTES, "category": "other"}
    )
    return [
        ParityCase("vqav2_val", "lmms-lab-encoder/VQAv2", "default", "validation", vqav2, VOTE_RESPONSES),
        ParityCase("ok_vqa_val2014", "lmms-lab-encoder/OK-VQA", "default", "val2014", okvqa, VOTE_RESPONSES),
        ParityCase("textvqa_val", "lmms-lab-encoder/textvqa", "default", "validation", textvqa, VOTE_RESPONSES),
        ParityCase("vizwiz_vqa_val", "lmms-lab-encoder/VizWiz-VQA", "default", "val", vizwiz, VOTE_RESPONSES),
    ]


def build_gqa_case():
    program = [
        {"operation": "select", "dependencies": [], "argument": "flag (1)"},
        {"operation": "query", "dependencies": [0], "argument": "color"},
    ]
    rows = build_rows(
        lambda n: (
            {"id": f"0{n}", "imageId": f"n{n // 2}", "answer": "red", "fullAnswer": "It is red."}
            | {"isBalanced": True, "types": {"structural": "query", "semantic": "attr"}, "semantic": program}
        )
    )
    images = {"testdev_balanced_images": [{"id": f"n{n}", "image": create_image(n)} for n in range(2)]}
    responses = ["red", "Red.", "blue", "dark red"]
    config = "testdev_balanced_instructions"
    return ParityCase("gqa", "lmms-lab-encoder/GQA", config, "testdev", rows, responses, extra_configs=images)


def build_yes_no_cases():
    pope = build_rows(
        lambda n: (
            {"id": str(n), "question_id": str(n + 1), "question": f"Is there a {OPTIONS[n]} car in the image?"}
            | {"answer": ["yes", "no"][n % 2], "image_source": f"COCO_val2014_{n:012}", "image": create_image(n)}
            | {"category": "adversarial"}
        )
    )
    mme = build_rows(
        lambda n: (
            {"question_id": f"color/{n // 2}.png", "image": create_image(n // 2), "category": "color"}
            | {"question": f"Is the car {OPTIONS[n]}? Please answer yes or no.", "answer": ["Yes", "No"][n % 2]}
        )
    )
    responses = ["Yes", "No", "yes", "Yes"]
    return [
        ParityCase("pope", "lmms-lab-encoder/POPE", "default", "test", pope, responses, "pope_accuracy"),
        ParityCase(
            "mme", "lmms-lab-encoder/MME", "default", "test", mme, responses, "mme_perception_score", 1, "perception"
        ),
    ]


def build_mmmu_cases():
    def build_row(index, split):
        images = {f"image_{n}": None for n in range(1, 8)} | {"image_1": create_image(index)}
        question = f"<image 1> What color is car {index}?"
        if index == 1:
            images["image_2"] = create_image(2)
            question = "What color do <image 1> and <image 2> share?"
        row = {"id": f"{split}_Art_{index + 1}", "question": question, "options": str(OPTIONS), "explanation": ""}
        return row | images | {"img_type": "['Photographs']", "answer": "B", "topic_difficulty": "Easy"}

    mmmu = [build_row(n, "validation") | {"question_type": "multiple-choice", "subfield": "Color"} for n in range(4)]
    mmmu[3] |= {"question_type": "open", "options": "[]", "answer": "12"}
    standard = [build_row(n, "test") | {"subject": "Art"} for n in range(4)]
    vision = [
        {"id": f"test_Art_{n + 1}", "image": create_image(n), "options": str(OPTIONS), "answer": "B", "subject": "Art"}
        for n in range(4)
    ]
    mmmu_responses = ["B", "The answer is (B).", "C", "The total is 12."]
    pro = "MMMU/MMMU_Pro"
    return [
        ParityCase("mmmu_val", "lmms-lab-encoder/MMMU", "default", "validation", mmmu, mmmu_responses, "mmmu_acc"),
        ParityCase(
            "mmmu_pro_standard",
            pro,
            "standard (10 options)",
            "test",
            standard,
            LETTER_RESPONSES,
            "mmmu_acc",
            is_interleaved_only_in_hopscope=True,
        ),
        ParityCase("mmmu_pro_vision", pro, "vision", "test", vision, ["B", "B", "C", "A"], "mmmu_acc"),
    ]


def build_choice_cases():
    mmbench = build_rows(
        lambda n: (
            {"index": n, "hint": "Look at the roof." if n % 2 else "nan", "answer": "B"}
            | {"A": "red", "B": "blue", "C": "green", "D": "white" if n else "nan", "category": "attribute_recognition"}
            | {
                "image": create_image(n),
                "source": "coco",
                "L2-category": "finegrained",
                "comment": "nan",
                "split": "dev",
            }
        )
    )
    mmstar = build_rows(
        lambda n: (
            {"index": n, "question": f"What color is car {n}?\nOptions: A: red, B: blue, C: green, D: white"}
            | {"image": create_image(n), "answer": "B", "category": "coarse perception", "l2_category": "image emotion"}
            | {"meta_info": {"source": "MMBench", "split": "val", "image_path": f"images/{n}.jpg"}}
        )
    )
    scienceqa = build_rows(
        lambda n: (
            {"image": create_image(n) if n else None, "choices": OPTIONS[: 3 + n % 2], "answer": 1}
            | {"hint": "Look at the roof." if n % 2 else "", "task": "closed choice", "grade": "grade3"}
            | {"subject": "natural science", "topic": "physics", "category": "Light", "skill": "Name colors"}
            | {"lecture": "", "solution": "It is blue."}
        )
    )
    choice_text = "\nA. red\nB. blue\nC. green\n"
    choice_text += "Please answer directly with only the letter of the correct option and nothing else."
    realworldqa = build_rows(
        lambda n: (
            {"image": create_image(n), "question": f"What color is car {n}?{choice_text}", "answer": "B"}
            | {"image_path": f"{n}.webp"}
        )
    )
    realworldqa[3] |= {
        "question": "How many cars?\nPlease answer directly with a single word or number.",
        "answer": "2",
    }
    owner = "lmms-lab-encoder"
    return [
        ParityCase("mmbench_en_dev", f"{owner}/MMBench", "en", "dev", mmbench, LETTER_RESPONSES, "gpt_eval_score", 1),
        ParityCase("mmstar", "Lin-Chen/MMStar", "val", "val", mmstar, LETTER_RESPONSES, "average"),
        ParityCase("scienceqa", f"{owner}/ScienceQA", "ScienceQA-FULL", "test", scienceqa, LETTER_RESPONSES),
        ParityCase("realworldqa", f"{owner}/RealWorldQA", "default", "test", realworldqa, ["B", "B. blue", "C", "2"]),
    ]


def build_document_cases():
    docvqa = build_rows(
        lambda n: (
            {"questionId": str(n), "question_types": ["form"], "image": create_image(n), "docId": n}
            | {"ucsf_document_id": f"doc{n}", "ucsf_document_page_no": "1", "answers": ["example.com", "Example Inc."]}
            | {"data_split": "val"}
        )
    )
    chartqa = build_rows(
        lambda n: (
            {"type": ["human_test", "augmented_test"][n % 2], "answer": ["40", "Red"][n // 3]}
            | {"image": create_image(n)}
        )
    )
    document_responses = ["example.com", "exemple.com", "Example Inc", "unknown"]
    owner = "lmms-lab-encoder"
    return [
        ParityCase("docvqa_val", f"{owner}/DocVQA", "DocVQA", "validation", docvqa, document_responses, "anls"),
        ParityCase(
            "chartqa", f"{owner}/ChartQA", "default", "test", chartqa, ["41", "43", "40.0", "red"], "relaxed_overall"
        ),
    ]


def build_mathvista_case():
    metadata = {"split": "testmini", "language": "english", "source": "Synthetic", "category": "general-vqa"}
    metadata |= {"task": "visual question answering", "context": "natural image", "grade": "daily life"}
    metadata |= {"skills": ["arithmetic reasoning"]}
    rows = build_rows(
        lambda n: (
            {"pid": str(n + 1), "image": f"images/{n + 1}.jpg", "decoded_image": create_image(n), "choices": None}
            | {"unit": None, "precision": None, "answer": "12", "question_type": "free_form", "answer_type": "integer"}
            | {"metadata": metadata, "query": ""}
        )
    )
    rows[1] |= {"choices": OPTIONS, "answer": "blue", "question_type": "multi_choice", "answer_type": "text"}
    rows[2] |= {"unit": "cm", "precision": 1.0, "answer": "1.5", "answer_type": "float"}
    # lmms-eval passes the hub's float `precision` to `round`, and so rejects even a correct float. This one is wrong.
    responses = ["12", "blue", "2.5", "12"]  # bare values, for which lmms-eval calls no LLM
    task = "mathvista_testmini_cot"
    return ParityCase(task, "AI4Math/MathVista", "default", "testmini", rows, responses, "llm_as_judge_eval", 1)


def build_refcoco_case():
    rows = [
        {"question_id": str(n), "image": create_image(4 * n), "question": "Describe the region."}
        | {"answer": [f"left car {n}", f"red car {n}"], "segmentation": [64.0, 48.0], "iscrowd": 0}
        | {"bbox": [64.0, 48.0, 256.0, 192.0], "file_name": f"COCO_train2014_{n:012}_0.jpg"}
        for n in range(2)
    ]
    responses = ["[0.1, 0.1, 0.5, 0.5]", "[0.12, 0.1, 0.5, 0.55]", "[0.4, 0.4, 0.9, 0.9]", "There is none."]
    repository = "lmms-lab-encoder/RefCOCO"
    return ParityCase("refcoco_bbox_rec_val", repository, "default", "val", rows, responses, "refcoco_ACC@0.5")


def build_cases():
    return [
        build_gqa_case(),
        *build_vote_cases(),
        *build_yes_no_cases(),
        *build_mmmu_cases(),
        *build_choice_cases(),
        *build_document_cases(),
        build_mathvista_case(),
        build_refcoco_case(),
    ]


def get_data_file(case, hub_directory, config=None):
    return hub_directory / case.repository / (config or case.config) / f"{case.split}-00000-of-00001.parquet"


def write_repositories(cases, hub_directory):
    """Write each case as a local copy of a hub repository: Parquet files, and a README that declares the configs."""
    configs_by_repository = {}
    for case in cases:
        for config, rows in ({case.config: case.rows} | case.extra_configs).items():
            file = get_data_file(case, hub_directory, config)
            file.parent.mkdir(parents=True, exist_ok=True)
            dataset = datasets.Dataset.from_list(rows)
            for column in dataset.column_names:
                if any(isinstance(row[column], Image.Image) for row in rows):
                    dataset = dataset.cast_column(column, datasets.Image())
            dataset.to_parquet(file)
            data_files = [{"split": case.split, "path": f"{config}/{file.name}"}]
            configs_by_repository.setdefault(case.repository, []).append(
                {"config_name": config, "data_files": data_files}
            )
    for repository, configs in configs_by_repository.items():
        (hub_directory / repository / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
