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


def to_data_url(image: object) -> str:
    return f"data:{media_type(image)};base64,{to_base64(image)}"


def from_text(text: object) -> bytes:
    """An image in base64 or in a data URL. Text from a stored history never names a file to read."""
    if not isinstance(text, str):
        raise ValueError("an image has no data")
    if text[:8].lower().startswith(("http://", "https://")):
        raise ValueError("an image by remote URL is never fetched; download it, and pass its bytes")
    encoded = text.partition(";base64,")[2] if text[:5].lower() == "data:" else text
    try:
        return b64decode(encoded.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        raise ValueError("an image given as text must be base64; for a file, pass a Path") from None
