"""The generate_image tool."""

import asyncio
import re
import secrets
from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr

from enki_tui.core.entries import SideRequest
from enki_tui.core.errors import EnkiballError, ToolError
from enki_tui.core.time_limits import in_time
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.images import BadImage, scaled_pixels, stored_image
from enki_tui.providers.model import ProviderModel
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.disk import explained, replace_content
from enki_tui.tools.typed import Arguments, PathTool

_SECONDS = 300
_PREVIEW = (40, 24)


class ImageArguments(Arguments):
    prompt: str = Field(min_length=1, max_length=32_000)
    _path: Path = PrivateAttr()


class GenerateImage(PathTool[ImageArguments]):
    """Asks an image model for a picture, and writes it to a file."""

    name = "generate_image"
    description = "Make an image from a description, and save it in the workspace."
    arguments = ImageArguments

    def __init__(self, policy: PathPolicy, model: ProviderModel) -> None:
        super().__init__(policy)
        self._model = model

    def parse(self, arguments: dict[str, Any]) -> ImageArguments:
        args = super().parse(arguments)
        words = "-".join(re.findall(r"[^\W_]+", args.prompt.lower())[:5])[:40] or "image"
        args._path = self.policy.resolve(f"generated-images/{words}-{secrets.token_hex(3)}.png")
        return args

    def effects(self, args: ImageArguments) -> Effects:
        return Effects("workspace", writes=(args._path,), parallel=True)

    async def run(self, args: ImageArguments, context: CallContext) -> Outcome:
        label = self.policy.label(args._path)
        model = self._model
        try:
            drawing = model.transport.with_sdk(lambda sdk: sdk.draw(model.endpoint.model, args.prompt))
            picture = await in_time(drawing, _SECONDS)
            context.turn.record(SideRequest("image", model.name, picture.usage))
            content = picture.content
            image = await asyncio.to_thread(stored_image, content, label, context.turn.log.blobs)
        except (EnkiballError, TimeoutError) as error:
            raise ToolError(f"No image was made: {str(error) or 'it took too long.'}") from None
        except BadImage:
            raise ToolError(f"{model.name} answered with no image.") from None
        with explained(label):
            replace_content(args._path, content)
        rows = await asyncio.to_thread(scaled_pixels, content, *_PREVIEW)
        preview = [b"".join(map(bytes, row)).hex() for row in rows]
        display = {"summary": f"{image.width}×{image.height}", "preview": preview, "file": label}
        return Outcome(f"Saved as {label}, {image.width}×{image.height} pixels.", display=display, images=(image,))
