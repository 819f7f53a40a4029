"""Encodes a large argument for Temporal."""

import json

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue


def as_utf8(value: object) -> RawValue:
    """The SDK escapes what is not ASCII, which would take a 1 MiB message in Greek past Temporal's limit."""
    data = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))
