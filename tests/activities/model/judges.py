"""The vendors' own descriptions of their requests, as judges of headway's."""

import base64
from functools import cache

import botocore.session
from botocore.validate import validate_parameters
from google.genai import types


@cache
def converse_stream():
    return botocore.session.Session().get_service_model("bedrock-runtime").operation_model("ConverseStream")


def check_converse(body, model="m"):
    validate_parameters({"modelId": model, **_with_bytes(body)}, converse_stream().input_shape)


def _with_bytes(value, name=""):
    if isinstance(value, dict):
        return {key: _with_bytes(inner, key) for key, inner in value.items()}
    if name in ("bytes", "redactedContent"):
        return base64.b64decode(value, validate=True)
    return [_with_bytes(inner) for inner in value] if isinstance(value, list) else value


def check_gemini(body):
    """The SDK's types refuse unknown fields. Its config holds what a request has at the top, or in generationConfig."""
    fields = dict(body)
    for content in fields.pop("contents"):
        types.Content.model_validate(content)
    generation = fields.pop("generationConfig")
    types.GenerationConfig.model_validate(generation)
    types.GenerateContentConfig.model_validate(fields | generation)


def check(request):
    if "streamGenerateContent" in request.path:
        check_gemini(request.body)
    elif "converse" in request.path:
        check_converse(request.body, request.model)
