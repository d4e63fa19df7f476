"""Reads and writes a folder of objects in git's format, so that undoing a file tool's work needs no git."""

import contextlib
import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from enki_tui.features.checkpoints.packs import PackReader

_OBJECT_NAME = re.compile(r"[0-9a-f]{38}")


class ObjectFolder:
    """A content-addressed store of blobs. All methods do blocking I/O."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._packs: dict[Path, PackReader] = {}

    def pack_indexes(self) -> list[Path]:
        return list(self.folder.glob("pack/pack-*.idx"))

    def _readers(self) -> list["PackReader"]:
        if not (indexes := self.pack_indexes()):
            return []
        from enki_tui.features.checkpoints.packs import PackReader  # dulwich is slow to import.

        self._packs = {index: self._packs.get(index) or PackReader(index) for index in indexes}
        return list(self._packs.values())

    def holds(self, object_id: str) -> bool:
        return self.path_of(object_id).is_file() or any(pack.holds(object_id) for pack in self._readers())

    def ids(self) -> set[str]:
        return {object_id for object_id, _ in self.scan()} | self.packed_ids()

    def packed_ids(self) -> set[str]:
        return {object_id for pack in self._readers() for object_id in pack.ids()}

    def path_of(self, object_id: str) -> Path:
        return self.folder / object_id[:2] / object_id[2:]

    def put(self, content: bytes) -> str:
        raw = b"blob %d\0%b" % (len(content), content)
        object_id = _hash_of(raw)
        path = self.path_of(object_id)
        if self._raw(object_id) is not None:
            os.utime(path)  # Pruning deletes the oldest objects first.
            return object_id
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix="tmp_obj_", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(zlib.compress(raw, 1))
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        return object_id

    def get(self, object_id: str) -> bytes | None:
        """The object's content, or None if it is missing or damaged."""
        if (raw := self._raw(object_id)) is not None:
            return raw.partition(b"\0")[2]
        packed = (pack.get(object_id) for pack in self._readers())
        return next((content for content in packed if content is not None and blob_id(content) == object_id), None)

    def _raw(self, object_id: str) -> bytes | None:
        try:
            raw = zlib.decompress(self.path_of(object_id).read_bytes())
        except (OSError, zlib.error):
            return None
        return raw if _hash_of(raw) == object_id else None

    def scan(self) -> Iterator[tuple[str, os.stat_result]]:
        """Each loose object's id, with its file's status."""
        for folder in self.folder.glob("??"):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if _OBJECT_NAME.fullmatch(entry.name):
                        yield folder.name + entry.name, entry.stat()


def blob_id(content: bytes) -> str:
    return _hash_of(b"blob %d\0%b" % (len(content), content))


def _hash_of(raw: bytes) -> str:
    return hashlib.sha1(raw, usedforsecurity=False).hexdigest()
