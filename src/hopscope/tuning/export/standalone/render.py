"""Build the chat completion requests of an exported program from `template.json`. Its only dependency is Pillow."""

import base64
import copy
import io
import json
import re
import zlib
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from PIL import ExifTags, Image, ImageOps

JsonObject = dict[str, Any]
ImageSource = str | Path | bytes

_DIRECTORY = Path(__file__).parent
_IMAGE_PLACEHOLDER = re.compile(r"<image ([0-9]{1,9})>")
_PREAMBLES = ("", "Answer: ", "The answer is ", "The correct answer is ")
_PREAMBLE_PATTERN = r"(?:Answer:|The (?:correct )?answer is) "
_SENTENCE_BOUNDARY = re.compile(
    r"(?<=[.!?])(?<!St\.)(?<!Mr\.)(?<!Mrs\.)(?<!Dr\.)(?<!Mt\.) (?![a-z])|(?<=[\u3002\uff01\uff1f])"
)
_LIST_MARKER = re.compile(r"^\s*(?:[-*\u2022]|(?:Step )?[0-9]+[.):])\s+")
_SIGNIFICANT_FINAL_PERIOD = re.compile(r"(?:\.\.|[^\W\d_]\.[^\W\d_]\.)$")
_OVERSAMPLING = 1.5  # an image is decoded at no less than this multiple of its target size
_OPTION_MARGIN_TOKENS = 2


def answer_question(
    send: Callable[[JsonObject], str], images: Sequence[ImageSource], question: str, choices: Sequence[str] = ()
) -> str:
    """Run the program's steps on one question.

    Args:
        send: A function that posts a body to `/chat/completions`, and returns the message's content.
        images: The paths or contents of the images. `<image N>` in the question or a choice positions the Nth.
        question: The question, after any hint and a line break.
        choices: The options of a multiple-choice question, at most 26.

    Returns:
        The answer. With `choices`, it is the chosen text.

    Raises:
        ValueError: If the template has no prompt for this kind of question, or a placeholder names no image.
    """
    if len(choices) > len(ascii_uppercase):
        raise ValueError(f"`choices` has {len(choices)} items, and the limit is {len(ascii_uppercase)}")
    values: JsonObject = {"question": question, "choices": list(choices)}
    kind = select_kind(choices)
    for step in json.loads((_DIRECTORY / "template.json").read_bytes())["steps"]:
        if kind not in step["prompts"]:
            raise ValueError(f"template.json has no `{kind}` prompt, since the exported data had no such question")
        prompt = step["prompts"][kind]
        values[step["output"]] = parse_response(prompt, send(build_request(prompt, images, values)), choices)
    return values["answer"]


def select_kind(choices: Sequence[str]) -> str:
    """Return the key of the prompt for these choices. They are ambiguous if one's text is another's letter."""
    labels = list(ascii_uppercase[: len(choices)])
    texts = [choice.strip().removesuffix(".").upper() for choice in choices]
    if any(text in labels and text != label for text, label in zip(texts, labels, strict=False)):
        return "ambiguous_choices"
    return "choices" if choices else "open"


def build_request(prompt: JsonObject, images: Sequence[ImageSource], values: JsonObject) -> JsonObject:
    """Build the body of one step from its `prompt`, and from the `values` of the inputs and the earlier outputs."""
    body = copy.deepcopy(prompt["request"])
    for message in body["messages"]:
        for part in message["content"] if isinstance(message["content"], list) else ():
            if part["type"] == "image_url":
                file = _DIRECTORY / part["image_url"]["url"]
                part["image_url"]["url"] = _build_data_url(file.read_bytes(), file.suffix[1:])
    image_urls = [encode_image(image, prompt["image_size"]) for image in images]
    content = _build_content(prompt["user_turn"], values, image_urls)
    if prompt["json_instruction"]:
        last_text = content.pop()["text"] + "\n" if content and "text" in content[-1] else ""
        content.append({"type": "text", "text": last_text + prompt["json_instruction"]})
    body["messages"].append({"role": "user", "content": content if images else "\n".join(p["text"] for p in content)})
    if prompt["choice_spelling"]:
        _constrain_to_options(body, prompt, list(_map_options(prompt, values["choices"])))
    return body


def format_segment(segment: JsonObject, values: JsonObject) -> str:
    """Return a literal segment's text, or the formatted value of the input that the segment names."""
    if "text" in segment:
        return segment["text"]
    value = values[segment["input"]]
    if segment["input"] != "choices":
        return value.capitalize() if segment["capitalize"] else value
    if segment["label_suffix"] is not None:
        value = [label + segment["label_suffix"] + text for label, text in zip(ascii_uppercase, value, strict=False)]
    return segment["separator"].join(value)


def parse_response(prompt: JsonObject, text: str, choices: Sequence[str]) -> str:
    """Convert a response to the step's output. A response that is none of the choices is returned stripped."""
    if prompt["json_instruction"]:
        text = json.loads(text)["answer"]
    if prompt["parser"] == "sentences":
        lines = (_LIST_MARKER.sub("", line) for line in text.splitlines())
        sentences = (sentence.strip() for line in lines for sentence in _SENTENCE_BOUNDARY.split(line))
        return " ".join(dict.fromkeys(filter(None, sentences)))
    text = text.strip()
    if prompt["choice_spelling"]:
        options = _add_capitalized_keys(_map_options(prompt, choices))
        without_preamble = re.sub(f"^{_PREAMBLE_PATTERN}", "", text).strip()
        candidates = (text, text.removesuffix("."), without_preamble, without_preamble.removesuffix("."))
        return next((options[candidate] for candidate in candidates if candidate in options), text)
    if prompt["parser"] == "short_answer" and not _SIGNIFICANT_FINAL_PERIOD.search(text[-4:]):
        return text.removesuffix(".").rstrip() or text
    return text


def encode_image(source: ImageSource, image_size: int | None) -> str:
    """Return the data URL of an image: upright, in RGB, at most `image_size` pixels long, and without metadata."""
    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    with Image.open(io.BytesIO(content)) as opened:
        edge = image_size if image_size and max(opened.size) > image_size else None
        is_upright = opened.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if opened.format == "JPEG" and opened.mode in ("RGB", "L") and is_upright and not edge:
            segment_names = {name for name, _ in vars(opened)["applist"]}
            if segment_names <= {"APP0", "APP14"}:
                return _build_data_url(content, "jpeg")
        if opened.mode.startswith(("I", "F")):
            raise ValueError(f"the image's mode is {opened.mode}; convert it to 8 bits for each channel")
        factor = _compute_reduction_factor(opened, edge)
        opened.draft(None, (max(1, opened.width // factor), max(1, opened.height // factor)))
        image = ImageOps.exif_transpose(opened).convert("RGBA" if opened.has_transparency_data else "RGB")
    image = image.reduce(_compute_reduction_factor(image, edge))
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if edge:
        image.thumbnail((edge, edge))
    image.info.clear()
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return _build_data_url(buffer.getvalue(), "png")


def _compute_reduction_factor(image: Image.Image, edge: int | None) -> int:
    return max(1, int(max(image.size) / (_OVERSAMPLING * edge))) if edge else 1


def _build_data_url(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def _build_content(segments: list[JsonObject], values: JsonObject, image_urls: list[str]) -> list[JsonObject]:
    """Put each image at its first placeholder, and the others at the image slot, or else before the text."""
    pieces: list[str | int] = []
    slot = slice(0, 0)
    for segment in segments:
        if segment.get("is_image_slot"):
            slot = slice(len(pieces), len(pieces) + 1)
        text = format_segment(segment, values)
        has_placeholders = segment.get("input") in ("question", "choices")
        first_text, *rest = _IMAGE_PLACEHOLDER.split(text) if has_placeholders else [text]
        pieces.append(first_text)
        for number, following_text in zip(map(int, rest[::2]), rest[1::2], strict=True):
            if not 1 <= number <= len(image_urls):
                raise ValueError(f"the text refers to <image {number}>, but the number of images is {len(image_urls)}")
            pieces += [f"image {number}" if number in pieces else number, following_text]
    has_positioned_images = any(isinstance(piece, int) for piece in pieces)
    other_numbers = [number for number in range(1, len(image_urls) + 1) if number not in pieces]
    if other_numbers:
        pieces[slot] = other_numbers
    content: list[JsonObject] = []
    for is_text, group in groupby(pieces, key=lambda piece: isinstance(piece, str)):
        if is_text:
            text = "".join(map(str, group))
            content.append({"type": "text", "text": text.strip() if has_positioned_images else text})
        else:
            content += [{"type": "image_url", "image_url": {"url": image_urls[int(number) - 1]}} for number in group]
    return [part for part in content if part.get("text") != ""]


def _map_options(prompt: JsonObject, choices: Sequence[str]) -> dict[str, str]:
    by_letter = dict(zip(ascii_uppercase, choices, strict=False))
    by_text = {choice.strip(): choice for choice in choices if choice.strip()}
    return {"letter": by_letter, "text": by_text, "either": by_letter | by_text}[prompt["choice_spelling"]]


def _add_capitalized_keys(options: dict[str, str]) -> dict[str, str]:
    return {text[:1].upper() + text[1:]: choice for text, choice in options.items()} | options


def _constrain_to_options(body: JsonObject, prompt: JsonObject, options: list[str]) -> None:
    """Fill in the constraint and the token limit, which depend on the question's choices."""
    spellings = sorted(_add_capitalized_keys(dict.fromkeys(options, "")))
    if "structured_outputs" in body:
        escaped = [re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text) for text in spellings]
        body["structured_outputs"]["regex"] = rf" ?(?:{_PREAMBLE_PATTERN})?(?:{'|'.join(escaped)})[.\n]?"
    if prompt["json_instruction"]:
        texts = {preamble + text + end for preamble in _PREAMBLES for text in spellings for end in ("", ".")}
        enum = sorted(t for t in texts if not ({t.removesuffix("."), t[:1].lower() + t[1:]} - {t}) & texts)
        json_schema = body["response_format"]["json_schema"]
        json_schema["schema"]["properties"]["answer"] = {"type": "string", "enum": enum}
        json_schema["strict"] = not re.search(r'["\x00-\x1f]', "".join(enum))
    limit = prompt["option_token_limit"]
    if limit:
        option_tokens = max(len(option.encode(errors="replace")) for option in options) + _OPTION_MARGIN_TOKENS
        body[limit["field"]] += limit["factor"] * max(0, option_tokens - limit["budget"])
