"""Images as the formats want them: base64, and a media type that the first bytes give."""

from __future__ import annotations

from base64 import b64decode, b64encode
from os import PathLike

_SIGNATURES = ((b"\x89PNG", "png"), (b"\xff\xd8\xff", "jpeg"), (b"GIF8", "gif"))


def read_image(image: object) -> bytes:
    if isinstance(image, PathLike):
        try:
            with open(image, "rb") as file:
                return file.read()
        except OSError as error:
            raise ValueError(f"cannot read the image {image}: {error.strerror}") from None
    if not isinstance(image, bytes | bytearray):
        raise ValueError(f"an image is bytes or a Path, not {type(image).__name__}")
    return bytes(image)


def load_image(image: object) -> bytes:
    """The bytes of an image of a known type."""
    media_type(data := read_image(image))
    return data


def media_type(image: object) -> str:
    data = read_image(image)
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    for signature, name in _SIGNATURES:
        if data.startswith(signature):
            return f"image/{name}"
    raise ValueError("an image must be PNG, JPEG, GIF or WebP")


def to_base64(image: object) -> str:
    return b64encode(read_image(image)).decode()


def from_base64(text: str) -> bytes:
    return b64decode(text, validate=True)
