"""Count the answers that equal those of transformers' `generate`, with the processor's default resolution.

    python benchmarks/generate_agreement.py DIRECTORY [MODEL]

Both sides run in float32 on GQA, POPE and rendered text pages. The reference answers are kept in DIRECTORY.
"""

import functools
import random
import sys

import torch
import transformers
from common import (
    GQA,
    POPE,
    create_output_directory,
    read_json,
    read_jsonl,
    read_run_rows,
    write_gqa_subset,
    write_json,
)
from PIL import Image, ImageDraw, ImageFont

import hopscope

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
INSTRUCTION = "Answer the question using a single word or phrase."
MAX_NEW_TOKENS = 32
GQA_IMAGE_COUNT = 2
POPE_IMAGE_COUNT = 2
PAGE_COUNT = 2


def write_pages(output_directory):
    """Render 1700x2200 pages of labelled fields, and write one question for each field."""
    rng = random.Random(0)
    rows = []
    for page_index in range(PAGE_COUNT):
        fields = {
            "invoice number": str(rng.randrange(10_000, 100_000)),
            "website": rng.choice(["example.com", "example.org"]),
            "attachment": rng.choice(["report.pdf", "notes.txt"]),
            "opening time": f"{rng.randrange(7, 12)} a.m.",
            "total": f"${rng.randrange(10, 900)}.{rng.randrange(10, 100)}",
            "room": f"No. {rng.randrange(2, 40)}",
            "city": rng.choice(["Lisbon", "Nairobi", "Osaka"]),
            "discount": f"{rng.randrange(5, 50)}%",
        }
        page = Image.new("RGB", (1700, 2200), "white")
        image_name = f"page-{page_index}.png"
        for line_index, (label, value) in enumerate(fields.items()):
            position = (150, 200 + 220 * line_index)
            ImageDraw.Draw(page).text(position, f"{label.capitalize()}: {value}", "black", ImageFont.load_default(28))
            rows.append({"image": image_name, "question": f"What is the {label}?", "answer": value})
        page.save(output_directory / image_name)
    return write_json(output_directory / "pages.json", rows)


def write_datasets(output_directory):
    """Return the question file and image directory of each data set, by name."""
    pope_records = read_jsonl(POPE.questions)
    pope_images = sorted({record["image"] for record in pope_records})[:POPE_IMAGE_COUNT]
    pope_subset = [record for record in pope_records if record["image"] in pope_images]
    return {
        "gqa": (write_gqa_subset(output_directory / "gqa.json", slice(GQA_IMAGE_COUNT)), GQA.images),
        "pope": (write_json(output_directory / "pope.json", pope_subset), POPE.images),
        "pages": (write_pages(output_directory), output_directory),
    }


@torch.inference_mode()
def generate_reference(model_name, samples, image_directory):
    """Return the response of `generate` for each sample id. Each image is encoded once, which changes no value."""
    processor = transformers.AutoProcessor.from_pretrained(model_name)
    model = transformers.AutoModelForImageTextToText.from_pretrained(model_name, dtype=torch.float32)
    encode_image = model.model.get_image_features
    image_features = {}

    @functools.wraps(encode_image)  # `generate` inspects the signature
    def encode_once(*args, **kwargs):
        if sample.image not in image_features:
            image_features[sample.image] = encode_image(*args, **kwargs)
        return image_features[sample.image]

    model.model.get_image_features = encode_once
    responses = {}
    for sample in samples:
        content = [{"type": "image"}, {"type": "text", "text": f"{sample.question}\n{INSTRUCTION}"}]
        prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        image = Image.open(image_directory / sample.image).convert("RGB")
        inputs = processor(text=prompt, images=[image], return_tensors="pt")
        token_ids = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_NEW_TOKENS)[0]
        responses[sample.id] = processor.decode(token_ids[inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return responses


def main(output_directory, model_name=DEFAULT_MODEL):
    datasets = write_datasets(output_directory)
    for name, (question_file, image_directory) in datasets.items():
        reference_file = output_directory / f"{name}-reference.json"
        if not reference_file.exists():
            samples = hopscope.read_questions(question_file).examples
            write_json(reference_file, generate_reference(model_name, samples, image_directory))
    config = hopscope.load_config(None, [f"vlm.model={model_name}", "vlm.dtype=float32"])
    for name, (question_file, image_directory) in datasets.items():
        expected = read_json(output_directory / f"{name}-reference.json")
        summary = hopscope.evaluate(question_file, images=image_directory, config=config, out=output_directory / name)
        rows = read_run_rows(output_directory / name)
        pairs = [(row["calls"][-1]["output"].strip(), expected[row["id"]].strip()) for row in rows]
        mismatches = [(actual, reference) for actual, reference in pairs if actual != reference]
        print(f"{name}: {len(pairs) - len(mismatches)} of {len(pairs)} equal; score {summary['accuracy']:.1f}")
        for actual, reference in mismatches:
            print(f"  hopscope {actual!r}, generate {reference!r}")


if __name__ == "__main__":
    main(create_output_directory(), *sys.argv[2:])
