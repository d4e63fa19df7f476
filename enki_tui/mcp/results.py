"""A server's content, as text for a model and images for the session."""

import base64
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from enki_tui.core.text import strict_json, well_formed
from enki_tui.images import Attachment, BadImage, examined
from enki_tui.mcp.offer import Json

_MOST_IMAGES = 10
_PNG = b"\x89PNG\r\n\x1a\n"


@dataclass
class Content:
    """Content blocks as text and images. Building one decodes the images, so do it off the event loop."""

    parts: list[str] = field(default_factory=list)
    images: list[Attachment] = field(default_factory=list)

    @property
    def text(self) -> str:
        return well_formed("\n".join(self.parts))

    @classmethod
    def of(cls, blocks: Iterable[Json]) -> "Content":
        content = cls()
        for block in blocks:
            content.parts.append(content._convert(block))
        return content

    @classmethod
    def of_call(cls, result: Json) -> "Content":
        content = cls.of(result.get("content", ()))
        structured = result.get("structuredContent")
        # The protocol asks servers to repeat structured content as text, and most do.
        if structured is not None and not any(_is_same_value(part, structured) for part in content.parts):
            content.parts.append(json.dumps(structured, ensure_ascii=False))
        return content

    def _convert(self, block: Json) -> str:
        match block:
            case {"type": "text", "text": str(text)}:
                return text
            case {"type": "resource_link"}:
                return f"[Resource {described(block)}]"
            case {"resource": {"uri": uri, "text": str(text)}}:
                return f"[Resource {uri}]\n{text}"
            case {"resource": {"uri": uri, "blob": str(data)} as resource}:
                return self._binary(f"Resource {uri}", resource.get("mimeType") or "", data)
            case {"type": "image" | "audio" as kind, "data": str(data)}:
                return self._binary(kind.capitalize(), block.get("mimeType") or "", data, is_image=kind == "image")
        return json.dumps(block, ensure_ascii=False)

    def _binary(self, name: str, media_type: str, data: str, *, is_image: bool = False) -> str:
        try:
            content = base64.b64decode(data.rpartition(",")[2] + "==")  # Some send a data URL, or no padding.
        except ValueError:
            return f"[{name} is not valid base64.]"
        if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
            return f"[{name}]\n{content.decode(errors='replace')}"
        if not (is_image or media_type.startswith("image/")) or len(self.images) >= _MOST_IMAGES:
            return f"[{name}: {len(content):,} bytes of {media_type or 'an unknown type'}, which are not shown.]"
        try:
            image = examined(_without_broken_extras(content), well_formed(name))
        except BadImage as error:
            return f"[{name} {error}.]"
        self.images.append(image)
        return f"[{name}, {image.width}×{image.height} pixels.]"


def _without_broken_extras(image: bytes) -> bytes:
    """Drop optional PNG chunks with a wrong checksum, which Pillow rejects. The reference server sends one."""
    if not image.startswith(_PNG):
        return image
    chunks = [_PNG]
    start = len(_PNG)
    while start < len(image):
        end = start + 12 + int.from_bytes(image[start : start + 4])  # Length, type and checksum take 12 bytes.
        chunk = image[start:end]
        start = end
        is_optional = chunk[4:5].islower()
        if not is_optional or zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]:
            chunks.append(chunk)
    return b"".join(chunks)


def described(resource: Json) -> str:
    address = resource.get("uri") or resource.get("uriTemplate")
    return " - ".join(filter(None, (address, *(resource.get(key) for key in ("name", "mimeType", "description")))))


def _is_same_value(text: str, structured: object) -> bool:
    """Whether the text repeats the structured content. Python's SDK wraps a plain value as {"result": …}."""
    try:
        value = strict_json(text)
    except (ValueError, RecursionError):
        value = text
    return structured in (value, {"result": value}, {"result": text})
