"""Checks an image and scales it. Pillow is imported only when there is one."""

import io
import math
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from enki_tui.core.entries import Image
from enki_tui.core.ports import Blobs
from enki_tui.core.sizes import image_tokens

if TYPE_CHECKING:
    import PIL.Image

MAX_IMAGE_BYTES = 20 * 1024 * 1024
MAX_PIXELS = 80_000_000
_MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "MPO": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
_EXIF_ORIENTATION = 0x0112


class BadImage(Exception):
    """The message completes a sentence that starts with the file's name."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image that has been validated but not yet stored."""

    content: bytes
    media_type: str
    width: int
    height: int
    name: str
    path: str = field(default="", compare=False)  # If it came from a file.

    @property
    def tokens(self) -> int:
        return image_tokens(self._as_image(""))

    @property
    def facts(self) -> str:
        kilobytes = math.ceil(len(self.content) / 1000)
        return f"{self.width}×{self.height} · {kilobytes:,} KB · about {self.tokens:,} tokens"

    def stored_in(self, blobs: Blobs) -> Image:
        return self._as_image(blobs.put(io.BytesIO(self.content)))

    def _as_image(self, blob: str) -> Image:
        return Image(blob, self.media_type, self.width, self.height, self.name)


def stored_image(content: bytes, name: str, blobs: Blobs) -> Image:
    """Validate the image and store a copy of it with the session."""
    return examined(content, name).stored_in(blobs)


def scaled_pixels(content: bytes, width: int, height: int) -> list[list[tuple[int, int, int]]]:
    """The rows of the image, upright and as large as fits."""
    from PIL import ImageOps

    with _decoded(content) as original:
        picture = _opaque(ImageOps.exif_transpose(original))
    scale = min(width / picture.width, height / picture.height)
    picture = picture.resize((max(int(picture.width * scale), 1), max(int(picture.height * scale), 1)), reducing_gap=2)
    values = picture.tobytes()
    pixels = list(zip(values[::3], values[1::3], values[2::3], strict=True))
    return [pixels[at : at + picture.width] for at in range(0, len(pixels), picture.width)]


def examined(content: bytes, name: str) -> Attachment:
    """Validate an image. Its media type comes from its bytes, whatever its name says."""
    if len(content) > MAX_IMAGE_BYTES:
        raise BadImage("is over 20 MiB")
    with _decoded(content) as picture:
        return Attachment(content, _MEDIA_TYPES[picture.format or ""], *picture.size, name)


def fitted(content: bytes, types: Collection[str], side: int, size: int) -> tuple[str, bytes]:
    """The media type and bytes of a still version that fits a provider's limits. That is the original if it does."""
    from PIL import ImageOps

    with _decoded(content) as original:
        media_type = _MEDIA_TYPES[original.format or ""]
        upright = original.getexif().get(_EXIF_ORIENTATION, 1) == 1
        still = not getattr(original, "is_animated", False)
        if media_type in types and max(original.size) <= side and len(content) <= size and upright and still:
            return media_type, content
        picture = _opaque(ImageOps.exif_transpose(original))
    picture.thumbnail((side, side))
    if media_type != "image/jpeg" and len(lossless := _saved(picture, "PNG")) <= size:
        return "image/png", lossless
    while len(lossy := _saved(picture, "JPEG")) > size:
        smaller_side = max(picture.size) * 0.75
        picture.thumbnail((smaller_side, smaller_side))
    return "image/jpeg", lossy


def _decoded(content: bytes) -> "PIL.Image.Image":
    import PIL.Image

    too_large = BadImage(f"has over {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = PIL.Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP"))
        if picture.width * picture.height > MAX_PIXELS:
            raise too_large
        picture.load()
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except PIL.UnidentifiedImageError:
        raise BadImage("is not a PNG, JPEG, GIF or WebP image") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadImage(f"is damaged ({error})") from None
    return picture


def _opaque(picture: "PIL.Image.Image") -> "PIL.Image.Image":
    """The image in RGB on a white background. Just dropping the transparency would leave dark text on black."""
    import PIL.Image

    if picture.mode.startswith("I;16"):
        picture = picture.point(lambda value: value / 256)
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    white = PIL.Image.new("RGBA", picture.size, "white")
    return PIL.Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def _saved(picture: "PIL.Image.Image", kind: str) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, quality=85)
    return buffer.getvalue()
