"""Answer extraction: reasoning blocks, explicit answers, choices and numbers."""

import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopscope import InputError
from hopscope.core.sample import Sample, join_choices
from hopscope.tasks.choices import extract_selection, parse_inline_choices
from hopscope.tasks.extraction import extract_answer
from hopscope.tasks.metrics import METRICS
from hopscope.tasks.numbers import extract_numbers
from hopscope.tasks.registry import TASKS
from hopscope.tasks.responses import get_response_text

CHOICES = ("red", "blue", "hot dog", "dog")
OPEN_SAMPLE = Sample("1", "", "What is it?")
CHOICE_SAMPLE = Sample("1", "", "What is it?", ("blue",), CHOICES)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (["cat"], "cat"),
        (2.0, "2"),
        (np.True_, "yes"),
        ("<think>A dog?</think>\ncat", "cat"),
        ("A dog?</think>cat", "cat"),
        ("◁think▷A dog?◁/think▷cat", "cat"),
        ("<|channel|>analysis<|message|>A dog?<|end|><|start|>assistant<|channel|>final<|message|>cat", "cat"),
        ("[THINK]A dog?[/THINK]cat", "cat"),
        ("cat <reasoning>It has whiskers.</reasoning>", "cat"),
        ("<think>A dog?", ""),
        ("<think>A dog?</think><think>Or", ""),
    ],
)
def test_response_text_has_no_reasoning(value, expected):
    assert get_response_text(value) == expected


@pytest.mark.parametrize("value", [float("nan"), np.float32("nan"), ["cat", "dog"], {"a": 1}])
def test_value_that_is_not_one_answer_is_rejected(value):
    with pytest.raises(InputError):
        get_response_text(value)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("Cat.", "cat"),
        ("amazon.com", "amazon.com"),
        ("<answer>A tram</answer> It has rails.", "a tram"),
        ("<answer>The answer is 4.</answer>", "4"),
        ("<ANSWER>tram", "tram"),
        ("<|begin_of_box|>tram<|end_of_box|>", "tram"),
        (r"First \boxed{3}, but that omits one. So $\boxed{\frac{1}{4}}$.", r"\frac{1}{4}"),
        (r"\boxed{\text{New York}}", "new york"),
        (r"\boxed{12\%}", "12%"),
        ("**Final Answer:** tram", "tram"),
        ("**Answer**: tram", "tram"),
        ("### Final Answer\n\ntram", "tram"),
        ("Final answer:\n\n**tram**\n\nIt has rails.", "tram"),
        ('The answer is "tram", as the rails show.', "tram"),
        ("The answer is St. Louis. It has the arch.", "st. louis"),
        ("Answer: John F. Kennedy", "john f. kennedy"),
        ("Answer: No. 5", "no. 5"),
        ("Answer: No. The door is shut.", "no"),
        ("Answer: 5 p.m. The clock shows it.", "5 p.m"),
        ("Answer: $5", "$5"),
        ("Answer: 3.5 because half is left", "3.5"),
        ("Answer: salt and pepper", "salt and pepper"),
        ("The answer is bus. Wait, no, the answer is tram.", "tram"),
        ("Final answer: tram\nA child would say the answer is bus.", "tram"),
        ("The answer is tram. If the answer is bus, it has no rails.", "tram"),
        ("The answer is tram. The answer is not bus.", "tram"),
        ('{"answer": "tram"}', "tram"),
        ("Final Answer: The final answer is 7. I hope it is correct.", "7"),
        ("Answer: tram, it has rails", "tram"),
        ("answering machine", "answering machine"),
    ],
)
def test_open_answer(response, expected):
    assert extract_answer(response, OPEN_SAMPLE).answer == expected


def test_leading_yes_or_no_answers_a_binary_question():
    sample = Sample("1", "", "Is it open?", ("yes",))
    assert extract_answer("No, it is shut.", sample).answer == "no"


@pytest.mark.parametrize(("response", "gold"), [("Yes or no", "yes"), ("3 or 4", "4"), ("between 3 and 4", "4")])
def test_open_alternatives_are_ambiguous(response, gold):
    assert extract_answer(response, Sample("1", "", "", (gold,))).status == "ambiguous"


@pytest.mark.parametrize(
    "response",
    [
        "B",
        "b",
        "(B) blue",
        "B. blue",
        "B) Blue, like the sky",
        "ANSWER: B",
        "**B**",
        r"\boxed{B}",
        r"\boxed{\text{(B)}}",
        "<answer>blue</answer>",
        "Blue.",
        "\N{FULLWIDTH LATIN SMALL LETTER B}lue",
        "It looks blue",
        "It is blue, not red.",
        "It isn't red. It is blue.",
        "Blue, because a dog is brown.",
        "Option B",
        "It is B, not C.",
        "The answer is clearly B, not A.",
        "It could be A or C but the answer is B",
        "A is wrong. Answer: B",
        "The answer is (B).",
        "The answer is option B, since (A) is too warm.",
        "The answer is B and C is wrong.",
        "The answer is B, A and C are wrong.",
        "The answer is blue. Option A is wrong.",
        "The answer is not A. The answer is B.",
        "The correct option is B. Option D is an animal.",
        "I choose B over (C).",
        "B is correct. (A) is too warm.",
        "Option A is incorrect, and option B fits.",
        "B. blue\n\nWhy the others fail:\nA. red is too warm\nC. hot dog is food",
        "A. red is too warm for a sky.\nB. blue is correct.",
        "(A) is warm and (C) is food. Therefore it is (B).",
        "答案是B。",
        "(A) is warm and (C) is food.\n\nB",
        "The missing color is **(B)**. The row already has (A) and (D).",
        r"The answer is (B), since the wavelength is \boxed{470}.",
    ],
)
def test_selected_choice(response):
    assert extract_selection(response, CHOICES).indexes == (1,)


@pytest.mark.parametrize("response", ["The answer is A hot dog", "A hot dog", "It is a hot dog."])
def test_article_is_not_a_letter(response):
    assert extract_selection(response, CHOICES).indexes == (2,)


@pytest.mark.parametrize(
    "response",
    [
        "E",
        "I cannot tell",
        "",
        "It is not blue.",
        "Anything but blue",
        "Not B",
        "B is wrong.",
        "Neither red nor blue",
        "A cat",
    ],
)
def test_response_without_a_choice(response):
    assert extract_answer(response, CHOICE_SAMPLE).status == "unparsed"


@pytest.mark.parametrize(
    "response",
    [
        "A or B",
        "red or blue",
        "The answer is B or C.",
        "B/C",
        "Answer: B C",
        "B, D",
        "B. red",
        "It is either (A) or (B).",
    ],
)
def test_ambiguous_response_is_not_guessed(response):
    extraction = extract_answer(response, CHOICE_SAMPLE)
    assert extraction.status == "ambiguous"
    assert extraction.answer not in CHOICES


@pytest.mark.parametrize(
    "response",
    ["D, A", "A,D", "AD", "A and D", "Answer: A, D", r"\boxed{A}, \boxed{D}", "(A) red and (D) dog", "A. red\nD. dog"],
)
def test_several_choices(response):
    gold = join_choices(["red", "dog"])
    assert extract_answer(response, Sample("1", "", "", (gold,), CHOICES)) == (gold, "parsed")


@pytest.mark.parametrize(("prefer_letter", "expected"), [(False, (1,)), (True, (0,))])
def test_letter_that_is_also_a_choice_text(prefer_letter, expected):
    assert extract_selection("A", ["B", "A"], prefer_letter).indexes == expected


@pytest.mark.parametrize("response", ["It is 2.5", "It is -5", "About 50", "It is 5/8"])
def test_fragment_of_a_number_is_not_a_choice(response):
    assert extract_selection(response, ["5", "7"]).indexes == ()


@pytest.mark.parametrize(
    "question",
    [
        "Which?\nA. red\nB. blue\nAnswer with a letter.",
        "Which?\nChoices:\n(A) red\n(B) blue",
        "Which? Options: A: red, B: blue",
        "Which is point A. on the map? A) red B) blue",
    ],
)
def test_choices_in_the_question(question):
    assert parse_inline_choices(question) == ("red", "blue")
    assert extract_answer("It is blue.", Sample("1", "", question, ("A",))).answer == "B"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\N{MINUS SIGN}8", -8),
        ("-$6", -6),
        ("$-6", -6),
        ("minus two", -2),
        ("1/8", 0.125),
        (r"\frac{1}{8}", 0.125),
        ("2½", 2.5),
        ("12 cm^3", 12),
        ("12 cm³", 12),
        ("3 m s^-1", 3),
        ("1,234.5 kg", 1234.5),
        ("2.5e-3", 0.0025),
        (r"2 \times 10^{3}", 2000),
        ("1.5 million", 1_500_000),
        ("twenty-one", 21),
        ("There are 9 (4 + 5).", 9),
        ("9\nSince 4 + 5", 9),
        ("4 + 5 = 9", 9),
        ("9 because 4 + 5", 9),
        ("It is 9, not 8", 9),
        ("12 500", 12500),
    ],
)
def test_whole_number(text, expected):
    assert [number.value for number in extract_numbers(text)] == [pytest.approx(expected)]


@pytest.mark.parametrize("text", ["10:30", "1.2.3", "1/2/2020", "1/0", "1e999", "B12", "√2", "2π", "not 5", "none"])
def test_text_without_a_number(text):
    assert extract_numbers(text) == []


STATEMENTS = st.sampled_from(
    [
        "The answer is {}.",
        "Answer: {}.",
        "Final answer: {}\n",
        "The correct answer is **{}**.",
        "<answer>{}</answer>",
        r"So we get \boxed{{{}}}.",
    ]
)
EXPLANATIONS = st.lists(
    st.sampled_from(
        [
            "Option C is wrong.",
            "A dog is not red.",
            "(D) looks plausible.",
            "There are 3 or 4 of them.",
            "The answer is not A.",
            "If the answer is D, nothing fits.",
            "\nA. red\nC. hot dog\n",
            "I see a blue bus.",
        ]
    ),
    max_size=3,
).map(" ".join)


@given(STATEMENTS, st.sampled_from("ABCD"), EXPLANATIONS, EXPLANATIONS)
def test_explanation_never_changes_a_stated_choice(statement, letter, before, after):
    response = f"{before} {statement.format(letter)} {after}"
    assert extract_answer(response, CHOICE_SAMPLE).answer == CHOICES["ABCD".index(letter)]


@given(STATEMENTS, st.sampled_from(["tram", "no", "-2.5", "new york", "10:30", "a.txt"]), EXPLANATIONS, EXPLANATIONS)
def test_explanation_never_changes_a_stated_open_answer(statement, answer, before, after):
    response = f"{before} {statement.format(answer)} {after}"
    assert extract_answer(response, OPEN_SAMPLE).answer == answer


TEXTS = st.text("abAB 12.,-%!'(*é猫。\n", min_size=1).filter(str.strip)


@given(st.lists(TEXTS, min_size=1, max_size=5), TEXTS)
def test_selection_is_within_the_choices(choices, response):
    assert set(extract_selection(response, choices).indexes) <= set(range(len(choices)))


@given(st.lists(TEXTS, min_size=1, max_size=5, unique=True))
def test_choice_is_found_by_its_text(choices):
    assert [extract_selection(choice, choices).indexes for choice in choices] == [(i,) for i in range(len(choices))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        " ",
        "\n",
        "1",
        "1,",
        ",111",
        "1.",
        "_",
        "*",
        "(",
        "[1,",
        "A, ",
        "a",
        "not ",
        "(A) ",
        "<answer>",
        r"\boxed{",
        "answer: ",
    ],
)
def test_extraction_time_is_linear(unit):
    samples = [CHOICE_SAMPLE, Sample("1", "", "", ("7",)), Sample("1", "", "", ("B",))]

    def measure_seconds(length):
        response = f"x{unit * (length // len(unit))}x"
        start = time.process_time()
        for sample in samples:
            for name in ("table", "mmmu_pro", "refcoco", "mathvista"):
                TASKS[name].answer_in(get_response_text(response), sample, True)
        for metric in METRICS.values():
            metric(samples[1], response)
        return time.process_time() - start

    # Linear time gives a ratio of 8, and quadratic time 64.
    assert measure_seconds(40_000) < 24 * measure_seconds(5_000) + 0.05
