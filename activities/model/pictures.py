"""Scales a picture down to what providers take. The store keeps the original. These functions block."""

import io
import math
import threading
from collections import OrderedDict
from typing import TYPE_CHECKING

from headway._types.files import MAX_FILES

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 8000  # Anthropic's and Bedrock's limit.
MAX_BYTES = 3_750_000  # Bedrock's limit, and Anthropic's once it is base64.
MAX_DECODED_PIXELS = 50_000_000  # About 200 MB in memory. A small file can claim far more.
_MAX_SHRINKS = 5

_decoding = threading.Lock()  # One picture at a time, so that the bound on pixels is a bound on memory.
_scaled: OrderedDict[str, bytes | None] = OrderedDict()  # Each step of a turn sends the same pictures again.


def scaled_to_fit(digest: str, data: bytes) -> bytes:
    """A picture that cannot be scaled goes as it is. Its provider may take it, and otherwise it is left out."""
    try:
        with _opened(data) as picture:
            if max(picture.size) <= MAX_SIDE and len(data) <= MAX_BYTES:
                return data
            with _decoding:
                if digest not in _scaled:
                    _scaled[digest] = _scale(picture, len(data))
                _scaled.move_to_end(digest)
                if len(_scaled) > MAX_FILES:
                    _scaled.popitem(last=False)
                return _scaled[digest] or data
    except Exception:  # Pillow's decoders raise many kinds of error for a damaged file.
        return data


def is_damaged(data: bytes) -> bool:
    """One that has too many pixels to decode counts as damaged."""
    try:
        with _opened(data) as picture, _decoding:
            return math.prod(picture.size) > MAX_DECODED_PIXELS or picture.load() is None
    except Exception:
        return True


def _opened(data: bytes) -> "Image":
    """Reads only the header."""
    from PIL import Image  # Slow to import, and most turns have no pictures.

    return Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP"])


def _scale(picture: "Image", size: int) -> bytes | None:
    from PIL import ImageOps

    file_format = "JPEG" if picture.format == "MPO" else picture.format  # MPO is a camera's JPEG.
    if math.prod(picture.size) > MAX_DECODED_PIXELS:
        picture.draft(None, (picture.width // 4, picture.height // 4))  # Only a JPEG can be decoded smaller.
    if math.prod(picture.size) > MAX_DECODED_PIXELS:
        return None
    ImageOps.exif_transpose(picture, in_place=True)  # The new file has no EXIF data to say which way is up.
    if picture.mode in ("1", "P") and file_format == "PNG":  # These modes are scaled by dropping pixels.
        picture = picture.convert("RGBA")
    for _ in range(_MAX_SHRINKS):
        by_bytes = 0.9 * math.sqrt(MAX_BYTES / size) if size > MAX_BYTES else 1
        side = max(min(int(max(picture.size) * by_bytes), MAX_SIDE), 1)
        picture.thumbnail((side, side))
        encoded = io.BytesIO()
        picture.save(encoded, file_format, quality=90)
        size = encoded.tell()
        if size <= MAX_BYTES:
            return encoded.getvalue()
    return None
