"""The files of a long list, stored as a few large blobs until each case is submitted.

A blob of its own for each file takes two synced writes, and no case could start before the last.
"""

import logging
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import accumulate

from livesmith_cases.input_files import InputFiles
from livesmith_contracts.base import Blob
from livesmith_contracts.inputs import ListEntry, Pack
from livesmith_runtime import process
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.errors import Fault

logger = logging.getLogger(__name__)

_PACK_BYTES = 500 * 1024


def compressed(found: InputFiles) -> bytes:
    """One case's part of a pack."""
    return zlib.compress(b"".join(data for _, data in found.files), 1)


async def store_packs(parts: Iterable[tuple[str, bytes]], blobs: Blobs) -> AsyncIterator[Pack]:
    """Give the cases' names and parts in the order in which they will be submitted."""
    for group in _groups(parts):
        blob = await blobs.put(b"".join(group.values()))
        yield Pack(blob=blob, sizes={name: len(part) for name, part in group.items()})


def _groups(parts: Iterable[tuple[str, bytes]]) -> Iterator[dict[str, bytes]]:
    group: dict[str, bytes] = {}
    size = 0
    for name, part in parts:
        if group and size + len(part) > _PACK_BYTES:
            yield group
            group, size = {}, 0
        group[name], size = part, size + len(part)
    if group:
        yield group


class Unpacker:
    def __init__(self, packs: Sequence[Pack], blobs: Blobs) -> None:
        self._blobs = blobs
        self._places = {
            name: (pack.blob, slice(end - size, end))
            for pack in packs
            for (name, size), end in zip(
                pack.sizes.items(), accumulate(pack.sizes.values()), strict=True
            )
        }
        self._last: tuple[Blob, bytes] | None = None

    async def unpack(self, entry: ListEntry) -> None:
        """Store each of its files as a blob. If that fails, its first step reports the loss."""
        if entry.name not in self._places:
            return
        pack, place = self._places[entry.name]
        sizes = [file.blob.size for file in entry.inputs.files]
        try:
            if self._last is None or self._last[0] != pack:
                self._last = pack, await self._blobs.get(pack)
            whole = zlib.decompressobj().decompress(self._last[1][place], sum(sizes) + 1)
            files = (whole[e - size : e] for size, e in zip(sizes, accumulate(sizes), strict=True))
            await process.together(*map(self._blobs.put, files))
        except (Fault, zlib.error) as error:
            logger.warning("cannot unpack the files of %s: %s", entry.name, error)
