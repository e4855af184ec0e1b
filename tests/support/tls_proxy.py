"""A proxy on loopback that ends TLS, and hands each request to the next of several servers."""

import asyncio
import contextlib
import itertools
import re
import ssl
from dataclasses import dataclass, field

from tests.support.fleet import make_certificate

_ADDED = b"X-Forwarded-Proto: https\r\nConnection: close\r\n\r\n"


@dataclass
class Proxy:
    url: str = ""
    # The port that got each request for a page, with the request's method and path.
    passed: list[tuple[int, str, str]] = field(default_factory=list)


@contextlib.asynccontextmanager
async def tls_proxy(urls, folder):
    ports = [int(url.rpartition(":")[2]) for url in urls]
    proxy, turns = Proxy(), itertools.cycle(ports)

    async def hand_on(reader, writer):
        gone = (OSError, asyncio.IncompleteReadError)
        with contextlib.closing(writer), contextlib.suppress(*gone):
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?im)^content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            method, path, _ = head.decode().split(" ", 2)
            is_a_page = b"sec-fetch-dest: document" in head.lower()
            port = next(turns) if is_a_page else ports[0]
            proxy.passed += [(port, method, path)] * is_a_page
            answer, request = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(request):
                request.write(re.sub(rb"(?im)^connection:.*\n", b"", head)[:-2] + _ADDED + body)
                writer.write(await answer.read())
                await writer.drain()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*make_certificate(folder))
    server = await asyncio.start_server(hand_on, "127.0.0.1", 0, ssl=context)
    proxy.url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    with contextlib.closing(server):
        yield proxy
