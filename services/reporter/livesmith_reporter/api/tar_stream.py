"""Files as a tar archive that is sent while it is made, so that it takes no room on the server."""

import tarfile
from collections.abc import AsyncIterator

from fastapi.responses import StreamingResponse

MEDIA_TYPE = "application/x-tar"


def tar_response(files: AsyncIterator[tuple[str, bytes]]) -> StreamingResponse:
    """An error on the way breaks the connection, so that no client takes a part for the whole."""

    async def blocks() -> AsyncIterator[bytes]:
        async for name, data in files:
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            yield entry.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    return StreamingResponse(blocks(), media_type=MEDIA_TYPE)
