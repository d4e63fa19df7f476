"""The images that wait for the user's next message. They belong to no session until it is sent."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from enki_tui.core.entries import Image
from enki_tui.core.errors import ConfigError
from enki_tui.core.ports import Blobs
from enki_tui.core.text import well_formed
from enki_tui.images import MAX_IMAGE_BYTES, Attachment, BadImage, examined

MAX_ATTACHED = 20


class Attachments(list[Attachment]):
    """A list of images, each of which is checked as it is added."""

    def add_file(self, path: Path) -> None:
        """The user names it, so the grants do not apply."""
        try:
            with path.expanduser().open("rb") as file:
                content = file.read(MAX_IMAGE_BYTES + 1)
        except (OSError, ValueError, RuntimeError) as error:
            raise ConfigError(f"Cannot read the image {path}: {getattr(error, 'strerror', error)}.") from None
        self.add(content, well_formed(path.name), str(path))

    def add(self, content: bytes, name: str, path: str = "") -> None:
        if any(attached.content == content for attached in self):
            return
        if len(self) >= MAX_ATTACHED:
            raise ConfigError(f"A message can have at most {MAX_ATTACHED} images.")
        try:
            self.append(replace(examined(content, name), path=path))
        except BadImage as error:
            raise ConfigError(f"{path or name} {error}.") from None

    def take(self, blobs: Blobs) -> list[Image]:
        images = [attached.stored_in(blobs) for attached in self]
        self.clear()
        return images

    def give_back(self, images: Iterable[Image], blobs: Blobs) -> None:
        for image in images:
            if file := blobs.open(image.blob):
                with file:
                    attached = Attachment(file.read(), image.media_type, image.width, image.height, image.name)
                if attached not in self:
                    self.append(attached)
