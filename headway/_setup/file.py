"""A picture or a PDF, for a message or a tool's result."""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import imagesize

from headway._types.errors import InvalidInput
from headway._types.files import MAX_BYTES, MAX_BYTES_TOGETHER, MAX_FILES, FileRef
from headway._types.text import preview

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"(?:\xef\xbb\xbf)?\s{0,64}%PDF-\d",
}
_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
_TOKENS_A_PAGE = 2000
_BYTES_A_PAGE = 200_000  # For a PDF whose pages are listed only in compressed form.
_PIXELS_A_TOKEN = 750
_PICTURE_TOKENS = (85, 1600)  # Providers scale a large picture down.


@dataclass(frozen=True)
class File:
    """A PNG, JPEG, GIF, WebP or PDF, to send with a message or to return from a tool.

    Args:
        data: The file's bytes: up to 10 MiB for a picture, and 20 MiB for a PDF.
        media_type: Optional, and replaced by the type that the bytes show, since providers refuse a mislabelled file.
        name: The name that people and the model see. By default it is made from the type, such as `file.png`.

    Raises:
        InvalidInput: The data is not bytes, is of another type, or is too large.
    """

    data: bytes = field(repr=False)
    media_type: str = ""
    name: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str | None) and isinstance(self.media_type, str | None)):
            raise InvalidInput("a file's name and media type must be texts")
        what = f"the file {preview(self.name, 100)}" if self.name else "the file"
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise InvalidInput(f"{what} must be given as bytes; for a path, use File.from_path")
        if (found := media_type_of(bytes(self.data[:100]))) is None:
            given = f", though it is labelled {preview(self.media_type, 100)}" if self.media_type else ""
            raise InvalidInput(f"{what} cannot be sent: it is no PNG, JPEG, GIF, WebP or PDF{given}")
        if len(self.data) > (limit := MAX_BYTES["pdf" if found == "application/pdf" else "image"]):
            raise InvalidInput(f"{what} is over the limit of {limit >> 20} MiB for {found}")
        object.__setattr__(self, "data", bytes(self.data))
        object.__setattr__(self, "media_type", found)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "File":
        """Read the file at `path`, and name it after the path's last part. A leading `~` is expanded.

        Raises:
            InvalidInput: The file cannot be read, is not a picture or a PDF, or is too large.
        """
        try:
            with open(os.path.expanduser(path), "rb") as binary:  # Unlike Path's, this leaves "~scan.png" as it is.
                data = binary.read(max(MAX_BYTES.values()) + 1)
        except OSError as error:
            raise InvalidInput(f"cannot read {os.fspath(path)}: {error.strerror}") from None
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"cannot read {path!r}: {error}") from None
        return cls(data, name=Path(path).name)

    @cached_property
    def _ref(self) -> FileRef:
        name = preview(self.name or "", 100) or f"file.{self.media_type.partition('/')[2]}"
        digest = hashlib.sha256(self.data).hexdigest()
        return FileRef(digest=digest, media_type=self.media_type, name=name, size=len(self.data), tokens=self._tokens())

    def _tokens(self) -> int:
        if self.media_type == "application/pdf":
            return _TOKENS_A_PAGE * (len(_PAGE.findall(self.data)) or 1 + len(self.data) // _BYTES_A_PAGE)
        least, most = _PICTURE_TOKENS
        with suppress(Exception):  # A provider may make sense of a header that this cannot.
            width, height = imagesize.get(io.BytesIO(self.data))
            if width > 0 and height > 0:
                return min(max(int(width * height) // _PIXELS_A_TOKEN, least), most)
        return most


def media_type_of(opening: bytes) -> str | None:
    return next((media_type for media_type, signature in _SIGNATURES.items() if re.match(signature, opening)), None)


def check_together(files: Sequence[File]) -> None:
    """Raises InvalidInput unless these are all `File` objects, and are few and small enough for one message."""
    if strangers := [each for each in files if not isinstance(each, File)]:
        raise InvalidInput(f"files holds a {type(strangers[0]).__name__}; give it headway.File objects")
    if len(files) > MAX_FILES or sum(len(file.data) for file in files) > MAX_BYTES_TOGETHER:
        limit = f"{MAX_FILES} files, or {MAX_BYTES_TOGETHER >> 20} MiB, together"
        raise InvalidInput(f"with {files[-1]._ref.name}, the files are over the limit of {limit}")


def contents_of(files: Sequence[File]) -> dict[str, bytes]:
    """Each file's bytes, by digest."""
    return {file._ref.digest: file.data for file in files}
