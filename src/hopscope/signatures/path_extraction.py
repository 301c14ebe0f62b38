"""Signatures that extract and analyze reasoning paths. Each docstring is the model's instruction."""

from typing import Annotated, Literal

import dspy

from hopscope.core.paths import Triplet
from hopscope.signatures.answering import Images
from hopscope.signatures.forms import LineForm, ShortAnswer
from hopscope.signatures.path_forms import KeywordListForm, LowerCaseForm, TrainedPath, TripletList


class WriteCaption(dspy.Signature):
    """Rewrite each question and its answer as one statement. Keep the question's words, and add nothing."""

    question: str = dspy.InputField()
    answer: str = dspy.InputField()
    caption: Annotated[str, LineForm()] = dspy.OutputField()


class FindTriplets(dspy.Signature):
    """List each relation that the text states between two things, as (subject, relation, object), in its own words.
    If it only says what a thing is, what it is like, what it does alone, or how many there are, say none."""

    caption: str = dspy.InputField()
    triplets: Annotated[list[Triplet], TripletList()] = dspy.OutputField()


class StatePath(dspy.Signature):
    """Relations:"""  # models are fine-tuned on this prompt, so it must not change

    question: Annotated[str | None, LowerCaseForm()] = dspy.InputField(default=None)
    answer: Annotated[str | None, LowerCaseForm()] = dspy.InputField(default=None)
    caption: Annotated[str | None, LowerCaseForm()] = dspy.InputField(default=None)
    path: Annotated[list[Triplet], TrainedPath()] = dspy.OutputField()


class AnswerFromTriplets(dspy.Signature):
    """Answer the question using a single word or phrase."""

    image: Images = dspy.InputField()
    knowledge: Annotated[list[Triplet] | None, TripletList()] = dspy.InputField(default=None)
    question: str = dspy.InputField()
    choices: list[str] | None = dspy.InputField(default=None)
    answer: ShortAnswer = dspy.OutputField()


class FindKeywords(dspy.Signature):
    """List the things, ideas and purposes that each sentence names. Give no colors or other attributes."""

    sentence: str = dspy.InputField()
    keywords: Annotated[list[str], KeywordListForm()] = dspy.OutputField()


class SortKeyword(dspy.Signature):
    """Is each noun a physical object or an abstract concept?"""

    keyword: str = dspy.InputField()
    kind: Literal["object", "concept"] = dspy.OutputField()
