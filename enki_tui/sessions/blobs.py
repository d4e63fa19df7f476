"""Large content, stored under its SHA-256."""

import hashlib
import re
import shutil
from pathlib import Path
from typing import IO

from enki_tui.sessions.storage import new_file


class BlobFolder:
    """A session's store for large content, with one file for each SHA-256."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, content: IO[bytes]) -> str:
        content.seek(0)
        digest = hashlib.sha256()
        while chunk := content.read(1 << 20):
            digest.update(chunk)
        path = self._folder / digest.hexdigest()
        if not path.exists():
            content.seek(0)
            with new_file(path) as file:
                shutil.copyfileobj(content, file)
        return path.name

    def open(self, hash_prefix: str) -> IO[bytes] | None:
        if not re.fullmatch(r"[0-9a-f]{8,64}", hash_prefix):
            return None
        path = next(self._folder.glob(f"{hash_prefix}*"), None)
        return path.open("rb") if path else None
