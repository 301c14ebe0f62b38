"""A fake engine whose responses a test scripts. Like a real engine, it can't respond outside its constraint."""

import copy
import math
import re

import dspy
import numpy as np

import hopscope
from hopscope.backends import models
from hopscope.backends.adapter import ConstrainedAdapter
from hopscope.backends.base import Engine
from hopscope.backends.generation import Completion, CompletionToken


class ScriptedEngine(Engine):
    """Answers with `reply`, a function from the last user message to a text, or to a weight for each of several.

    `parameters` is the parameter count that it reports, and `requests` has every request that it received.
    """

    name = "scripted"
    image_size = 512

    def __init__(self, reply, parameters):
        super().__init__(response_cache_mb=0)
        self.reply = reply
        self.parameters = parameters
        self.requests = []

    def get_identity(self):
        return {}

    def get_cache_key(self):
        return self.name

    def get_parameter_count(self):
        return self.parameters

    def create_resized_engine(self, image_size):
        engine = copy.copy(self)
        engine.image_size = image_size
        return engine

    def generate(self, request):
        self.requests.append(request)
        user_parts = next(parts for role, parts in reversed(request.turns) if role == "user")
        scripted = self.reply("".join(part for part in user_parts if isinstance(part, str)))
        weights = scripted if isinstance(scripted, dict) else {scripted: 1}
        allowed = {
            text: weight
            for text, weight in weights.items()
            if request.regex is None or re.fullmatch(request.regex, f" {text}")
        }
        assert allowed, f"the constraint {request.regex!r} excludes {weights}"
        logprobs = [(text, math.log(weight / sum(allowed.values()))) for text, weight in allowed.items()]
        text, logprob = max(logprobs, key=lambda pair: pair[1])
        return Completion(f" {text}", [CompletionToken(text, logprob, logprobs)], False, 1, 1)


class ColorEncoder:
    """An image encoder whose embedding is the image's mean color, relative to gray."""

    def get_revision(self):
        return "mean-color"

    def embed_images(self, images):
        return np.array([np.asarray(image.load(8)).mean(axis=(0, 1)) - 127.5 for image in images], np.float32)


def build_scripted_lm(reply, parameters=None):
    return dspy.LM("scripted/model", engine=ScriptedEngine(reply, parameters), cache=False, num_retries=0)


def use_scripted_model(reply, guide="auto", parameters=None):
    """Return a context with a scripted LM. Without `parameters` its size is unknown, like a hosted model's."""
    return dspy.context(lm=build_scripted_lm(reply, parameters), adapter=ConstrainedAdapter(guide=guide))


def build_scripted_config(monkeypatch, reply):
    """Return a config whose VLM is scripted, and its engine, for code that applies a config itself."""
    engine = ScriptedEngine(reply, None)
    monkeypatch.setattr(models, "ServerEngine", lambda *_: engine)
    return hopscope.load_config(None, ["vlm.backend=openai", "vlm.url=http://127.0.0.1"]), engine


def respond_by_phrase(responses):
    """Return a `reply` function that gives the response of the first phrase that the message contains."""
    return lambda message: next(text for phrase, text in responses.items() if phrase in message)
