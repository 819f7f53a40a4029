"""Pictures and PDFs as records refer to them. Their bytes are in the store, once for each digest."""

from typing import Literal

from headway._types.base import Frozen

FileKind = Literal["image", "pdf"]

MAX_BYTES: dict[FileKind, int] = {"image": 10 << 20, "pdf": 20 << 20}
MAX_FILES = 20  # In a message, in a result, and in a request.
MAX_BYTES_TOGETHER = 20 << 20  # For the same three. As base64, this is within what providers take in one request.


class FileRef(Frozen):
    """Describes a stored picture or PDF, without its bytes.

    Attributes:
        digest: The SHA-256 of its bytes, in hex, by which the store knows it.
        media_type: Such as "image/png" or "application/pdf".
        name: The name that people and the model see.
        size: Its length in bytes.
        tokens: An estimate of how much of a model's context it takes.
    """

    digest: str
    media_type: str
    name: str
    size: int
    tokens: int

    @property
    def kind(self) -> FileKind:
        """Whether the file is an "image" or a "pdf"."""
        return "pdf" if self.media_type == "application/pdf" else "image"
