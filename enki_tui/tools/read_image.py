"""The read_image tool."""

import asyncio
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.core.ports import Blobs
from enki_tui.core.text import well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.images import MAX_IMAGE_BYTES, BadImage, stored_image
from enki_tui.tools.disk import explained, open_regular
from enki_tui.tools.typed import Arguments, PathTool, RealPath

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class ImageArguments(Arguments):
    path: RealPath


class ReadImage(PathTool[ImageArguments]):
    """Attaches an image file to its result, for the model to see."""

    name = "read_image"
    description = "Look at a PNG, JPEG, GIF or WebP image."
    arguments = ImageArguments

    def effects(self, args: ImageArguments) -> Effects:
        return Effects(reads=(args.path,))

    async def run(self, args: ImageArguments, context: CallContext) -> Outcome:
        return await image_outcome(args.path, self.policy.label(args.path), context.turn.log.blobs)


async def image_outcome(path: Path, label: str, blobs: Blobs) -> Outcome:
    label = well_formed(label)
    with explained(label), open_regular(path) as file:
        content = file.read(MAX_IMAGE_BYTES + 1)
    try:
        image = await asyncio.to_thread(stored_image, content, label, blobs)
    except BadImage as error:
        raise ToolError(f"{label} {error}.") from None
    size = f"{image.width}×{image.height}"
    return Outcome(f"{label}, {size} pixels.", display={"summary": size}, images=(image,))
