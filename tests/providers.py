"""Fake hosted and reasoning models. Each rejects the fields that its provider rejects, and spends tokens on reasoning.

They follow OpenAI's and Anthropic's SDKs, Gemini's API reference, vLLM's responses, and Ollama's and SGLang's source.
"""

import json
import math
import re

from servers import PROBE_TEXT, FakeServer, build_error, build_response

REASONING_TOKEN_COUNT = 300


def build_rejection(message):
    return build_error(400, message, type="invalid_request_error")


def build_answer(body, schema):
    """Answer as if every image showed a cat, in JSON if there is a schema."""
    text = "cat"
    if f'{PROBE_TEXT}"' in json.dumps(body):
        text = PROBE_TEXT
    elif schema and "yes" in schema["properties"]["answer"].get("enum", ()):
        text = "yes"
    return json.dumps({"answer": text}) if schema else text


def get_schema(body):
    return body.get("response_format", {}).get("json_schema", {}).get("schema")


class FakeProvider(FakeServer):
    """Passes every request, probes included, to `respond`."""

    def handle_body(self, body, authorization):
        self.requests.append(body)
        return self.respond(body)


class OpenAiReasoningProvider(FakeProvider):
    def respond(self, body):
        unsupported = body.keys() & {"max_tokens", "top_p", "top_k", "logprobs", "chat_template_kwargs"}
        if unsupported:
            return build_rejection(f"Unsupported parameter: '{min(unsupported)}' is not supported with this model.")
        json_schema = body.get("response_format", {}).get("json_schema", {})
        literals = get_schema(body)["properties"]["answer"].get("enum", ()) if json_schema.get("strict") else ()
        if any(set(literal) & {'"', "\n"} for literal in literals):
            return build_rejection('Invalid schema: " is not allowed in string literals for structured outputs.')
        if body.get("temperature", 1) != 1:
            return build_rejection("Unsupported value: 'temperature'. Only the default (1) value is supported.")
        if body.get("max_completion_tokens", math.inf) > REASONING_TOKEN_COUNT:
            response = build_response(build_answer(body, get_schema(body)))
        else:
            response = build_response("", "length")
        response["usage"]["completion_tokens_details"] = {"reasoning_tokens": REASONING_TOKEN_COUNT}
        return response


class AnthropicProvider(FakeProvider):
    FIELDS = frozenset(
        {"model", "messages", "max_tokens", "system", "temperature", "top_p", "top_k", "tools", "tool_choice"}
        | {"thinking", "output_config", "output_format", "metadata", "stream"}
    )

    def respond(self, body):
        unknown_fields = body.keys() - self.FIELDS
        thinking = body.get("thinking")
        if unknown_fields:
            return build_rejection(f"{min(unknown_fields)}: Extra inputs are not permitted")
        if "temperature" in body and "top_p" in body:
            return build_rejection("`temperature` and `top_p` cannot both be specified for this model.")
        if thinking and body.get("temperature", 1) != 1:
            return build_rejection("`temperature` may only be set to 1 when thinking is enabled.")
        if thinking and body["max_tokens"] <= thinking.get("budget_tokens", 0):
            return build_rejection("`max_tokens` must be greater than `thinking.budget_tokens`.")
        output_format = body.get("output_format") or body.get("output_config", {}).get("format") or {}
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "x"}] if thinking else []
        blocks.append({"type": "text", "text": build_answer(body, output_format.get("schema"))})
        usage = {"input_tokens": 100, "output_tokens": 5}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": blocks}
        return message | {"stop_reason": "end_turn", "stop_sequence": None, "usage": usage}


class GeminiProvider(FakeProvider):
    def respond(self, body):
        config = {name.replace("_", "").lower(): value for name, value in body["generationConfig"].items()}
        if config.get("responselogprobs"):
            return build_rejection("Logprobs is not enabled for this model")
        text = build_answer(body, config.get("responsejsonschema") or config.get("responseschema"))
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP", "index": 0}
        if config.get("maxoutputtokens", math.inf) <= REASONING_TOKEN_COUNT:
            candidate = {"content": {"role": "model"}, "finishReason": "MAX_TOKENS", "index": 0}
        usage = {
            "promptTokenCount": 100,
            "thoughtsTokenCount": REASONING_TOKEN_COUNT,
            "totalTokenCount": 100 + REASONING_TOKEN_COUNT,
        }
        return {"candidates": [candidate], "usageMetadata": usage}


class QwenProvider(FakeProvider):
    """Reasons unless told not to. Its log-probabilities include the reasoning, which names the wrong answer."""

    reasoning_field = "reasoning"
    context_length = 32768

    def respond(self, body):
        reasons = body.get("chat_template_kwargs", {}).get("enable_thinking", body.get("reasoning_effort") != "none")
        if body.get("max_tokens", 0) > self.context_length:
            return build_rejection(
                f"max_tokens={body['max_tokens']} cannot be greater than max_model_len={self.context_length}."
            )
        if reasons and body.get("max_tokens", math.inf) <= REASONING_TOKEN_COUNT:
            response = build_response(None, "length")
        else:
            regex = body.get("structured_outputs", {}).get("regex", "")
            text = "yes" if "yes" in regex else build_answer(body, get_schema(body))
            response = build_response(text, tokens=self.build_tokens(text, reasons) if body.get("logprobs") else None)
        response["choices"][0]["message"][self.reasoning_field] = "Hm." if reasons else None
        return response

    def build_tokens(self, text, reasons):
        before, word, after = text.rpartition("yes")
        answer = [{before: 0}, {word: math.log(0.72), "no": math.log(0.08), "The": -2}, {after: 0}]
        reasoning = [{"<think>": 0}, {'{"answer": "': 0}, {"no": -0.1, "yes": -3}, {"</think>": 0}, {"\n\n": 0}]
        return [*(reasoning if reasons else ()), *answer, {"<|im_end|>": -9}]


class SglangProvider(QwenProvider):
    reasoning_field = "reasoning_content"


class SmallContextProvider(QwenProvider):
    context_length = 4096


class ParserlessProvider(FakeProvider):
    """vLLM without a reasoning parser, for a chat template that ends with `<think>`.

    The reasoning is returned as content, and a constraint applies from its first token. Each word is one token.
    """

    REASONING = "Okay, the user asks about something.\n" + "Let me look again. " * 20 + "So that is settled."

    def __init__(self):
        super().__init__()
        self.text = f"{self.REASONING}\n</think>\n\ncat"
        self.reasons_by_default = True

    def respond(self, body):
        reasons = body.get("chat_template_kwargs", {}).get("enable_thinking", self.reasons_by_default)
        text = self.text if reasons else "cat"
        if get_schema(body):
            return build_response(build_answer(body, get_schema(body)))
        if "structured_outputs" in body:
            is_probe = PROBE_TEXT in body["structured_outputs"]["regex"]
            return build_response(PROBE_TEXT if is_probe else text.partition("\n")[0])
        words = re.findall(r"\s*\S+", text)
        limit = body.get("max_tokens", len(words))
        response = build_response("".join(words[:limit]), "length" if len(words) > limit else "stop")
        response["usage"]["completion_tokens"] = min(limit, len(words))
        return response
