"""Gold reasoning paths from GQA's functional programs."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_gqa_program

from hopscope import read_questions
from hopscope.tasks.gqa_programs import GqaOperation, InvalidProgramError, build_gold_path


def build_path(answer, *steps):
    return list(build_gold_path([GqaOperation(**step) for step in build_gqa_program(*steps)], answer))


@pytest.mark.parametrize(
    ("answer", "steps", "expected"),
    [
        ("no", ["select: television (-) ", "exist: ?"], []),
        (
            "pole",
            ["select: flag (1)", "relate: _,hanging from,o (8)", "query: name"],
            [("flag", "hanging from", "pole")],
        ),
        ("girl", ["select: hat (1,0,2)", "relate: person,wearing,s (7)", "query: name"], [("girl", "wearing", "hat")]),
        ("red", ["select: man (1)", "relate: hat,wearing,o (7)", "query: color"], [("man", "wearing", "hat")]),
        ("no", ["select: cake (4)", "filter color: not(blue)", "verify rel: tray,on,o (-)"], [("cake", "on", "tray")]),
        ("yes", ["select: car (1)", "relate: sign,same color,_ (2)", "exist: ?"], [("sign", "same color", "car")]),
        ("front", ["select: cow (1)", "choose rel: fence,behind|in front of,s (8)"], [("fence", "in front of", "cow")]),
        (
            "cup",
            ["select: dog (1)", "relate: _,near,s (2)", "relate: _,holding,o (3)", "filter: small", "query: name"],
            [("something", "near", "dog"), ("something", "holding", "cup")],
        ),
    ],
)
def test_argument_forms(answer, steps, expected):
    assert build_path(answer, *steps) == expected


@pytest.mark.parametrize(
    "step",
    ["teleport: x", "relate: cat,on", "relate: cat,on,x (1)", "relate: ", "verify relation: a", "filter: a,on,s (1)"],
)
def test_invalid_step_is_an_error_and_not_zero_hops(step):
    with pytest.raises(InvalidProgramError, match="step 1"):
        build_path("yes", "select: mat (1)", step)


@given(st.lists(st.tuples(st.sampled_from(["cup", "bath tub"]), st.sampled_from("so")), max_size=5))
def test_each_relation_gives_one_linked_triplet(links):
    path = build_path("yes", "select: mat (1)", *(f"relate: {name},on,{role} (2)" for name, role in links), "exist: ?")
    assert path == [
        (previous, "on", name) if role == "o" else (name, "on", previous)
        for (previous, _), (name, role) in pairwise([("mat", None), *links])
    ]


@pytest.mark.slow
@pytest.mark.parametrize("split", ["testdev_balanced", "tuning", "val"])
def test_every_real_program_has_a_path_without_argument_syntax(real_data, split):
    for sample in read_questions(real_data / f"gqa/{split}_questions.json").examples:
        assert sample.path_error is None
        assert set("|_()").isdisjoint("".join(part for triplet in sample.path for part in triplet)), sample
