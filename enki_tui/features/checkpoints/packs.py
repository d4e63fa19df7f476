"""Reads the packs of a store. Only a large workspace's has any."""

import hashlib
import threading
import zlib
from pathlib import Path

from dulwich.errors import ApplyDeltaError, ChecksumMismatch
from dulwich.object_format import DEFAULT_OBJECT_FORMAT
from dulwich.objects import ObjectID
from dulwich.pack import Pack, UnresolvedDeltas

_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    AssertionError,
    zlib.error,
    ApplyDeltaError,
    ChecksumMismatch,
    UnresolvedDeltas,
)
_CHECKSUM_BYTES = 20
_CHUNK = 1 << 20


class PackReader:
    """All methods block. A damaged pack holds nothing."""

    def __init__(self, index: Path) -> None:
        self._pack = Pack(str(index.with_suffix("")), object_format=DEFAULT_OBJECT_FORMAT)
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._pack.close()

    def holds(self, object_id: str) -> bool:
        try:
            with self._lock:
                return ObjectID(object_id.encode()) in self._pack
        except _DAMAGE:
            return False

    def get(self, object_id: str) -> bytes | None:
        try:
            with self._lock:
                return self._pack.get_raw(ObjectID(object_id.encode()))[1]
        except _DAMAGE:
            return None

    def ids(self) -> set[str]:
        try:
            with self._lock:
                return {name.decode() for name in self._pack.index}
        except _DAMAGE:
            return set()


def is_intact(path: Path) -> bool:
    """A pack and its index each end with the hash of all that comes before."""
    digest = hashlib.sha1(usedforsecurity=False)
    try:
        with path.open("rb") as file:
            left = path.stat().st_size - _CHECKSUM_BYTES
            while left > 0 and (chunk := file.read(min(left, _CHUNK))):
                digest.update(chunk)
                left -= len(chunk)
            return file.read() == digest.digest()
    except OSError:
        return False
