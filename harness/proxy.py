"""An HTTP proxy in front of an S3 server, which delays, counts and breaks requests."""

import asyncio
import random
import socket
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

BUFFER_BYTES = 1 << 20
FAULTS = ("throttle", "stall", "cut", "truncate", "short")


@dataclass
class _Head:
    first_line: str
    lines: list[str]

    @staticmethod
    async def read(reader: asyncio.StreamReader) -> "_Head":
        first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
        return _Head(first, lines)

    def get(self, name: str) -> str:
        fields = (line.lower().partition(":") for line in self.lines)
        return next((value.strip() for field, _, value in fields if field == name), "")

    def with_length(self, length: int) -> "_Head":
        framing = ("content-length:", "transfer-encoding:")
        lines = [line for line in self.lines if not line.lower().startswith(framing)]
        return _Head(self.first_line, [*lines, f"Content-Length: {length}"])

    def encode(self) -> bytes:
        return "\r\n".join([self.first_line, *self.lines, "", ""]).encode("latin-1")


def _kind(method: str, target: str) -> str:
    url = urlsplit(target)
    query = parse_qs(url.query, keep_blank_values=True)
    if method == "GET":
        return "GET" if "/" in url.path.strip("/") else "LIST"
    if "uploadId" in query:
        return {"PUT": "PART", "POST": "COMPLETE", "DELETE": "ABORT"}.get(method, method)
    if "uploads" in query:
        return "CREATE"
    return "DELETE" if "delete" in query else method


def _error(method: str, status: str, code: str) -> bytes:
    body = f"<Error><Code>{code}</Code><Message>From the proxy</Message></Error>".encode()
    head = _Head(f"HTTP/1.1 {status}", ["Content-Type: application/xml"]).with_length(len(body))
    return head.encode() + (b"" if method == "HEAD" else body)


async def _read_chunks(reader: asyncio.StreamReader) -> bytes:
    chunks = []
    while size := int((await reader.readuntil(b"\r\n")).split(b";")[0], 16):
        chunks.append((await reader.readexactly(size + 2))[:-2])
    while await reader.readuntil(b"\r\n") != b"\r\n":
        pass
    return b"".join(chunks)


@dataclass
class _Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class Proxy:
    """A request has at most one fault, so the probabilities in `faults` add up to 1 or less.

    - throttle: 503 SlowDown, without forwarding.
    - stall: no answer and no forwarding, until the client closes.
    - cut: closes without an answer, half of the time after the store has done the work.
    - truncate: closes after the headers and half of the body, if there is one.
    - short: answers a successful GET with half of the body and a Content-Length to match.
    """

    def __init__(self, endpoint: str, upstream: str, delay_seconds: float, seed: int) -> None:
        self.endpoint = endpoint
        self.delay_seconds = delay_seconds
        self.faults: dict[str, float] = {}
        self.refused: set[str] = set()
        self.requests: Counter[str] = Counter()
        self.fired: Counter[str] = Counter()
        self.read_bytes = 0
        self._upstream = urlsplit(upstream)
        self._random = random.Random(seed)

    def reset(self) -> None:
        """Zeroes the counts. `faults` and `refused` stay."""
        self.requests.clear()
        self.fired.clear()
        self.read_bytes = 0

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client, store = _Connection(reader, writer), None
        # asyncio sets this only on sockets that were made with an explicit protocol.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, EOFError, asyncio.CancelledError):
            try:
                while True:
                    head = await _Head.read(reader)
                    body = await reader.readexactly(int(head.get("content-length") or 0))
                    method, target, _ = head.first_line.split(" ")
                    kind = _kind(method, target)
                    self.requests[kind] += 1
                    fault = "refused" if kind in self.refused else self._draw_fault()
                    is_cut_early = fault == "cut" and self._random.random() < 0.5
                    await asyncio.sleep(self.delay_seconds)
                    if fault in ("refused", "throttle", "stall", "cut"):
                        self.fired[fault] += 1
                    if fault == "refused":
                        writer.write(_error(method, "403 Forbidden", "AccessDenied"))
                    elif fault == "throttle":
                        writer.write(_error(method, "503 Service Unavailable", "SlowDown"))
                    elif fault == "stall":
                        await reader.read()
                        return
                    elif is_cut_early:
                        return
                    else:
                        store = await self._connect(store)
                        store.writer.write(head.encode())
                        store.writer.write(body)
                        if not await self._relay(store, client, kind, fault):
                            return
            finally:
                writer.close()
                if store:
                    store.writer.close()

    def _draw_fault(self) -> str | None:
        roll = self._random.random()
        for fault in FAULTS:
            roll -= self.faults.get(fault, 0)
            if roll < 0:
                return fault
        return None

    async def _connect(self, store: _Connection | None) -> _Connection:
        if store:
            if not store.reader.at_eof() and not store.writer.is_closing():
                return store
            store.writer.close()
        host, port = self._upstream.hostname, self._upstream.port
        return _Connection(*await asyncio.open_connection(host, port, limit=BUFFER_BYTES))

    async def _relay(
        self, store: _Connection, client: _Connection, kind: str, fault: str | None
    ) -> bool:
        """Passes one response on. Returns whether the connections can be used again."""
        head = await _Head.read(store.reader)
        status = int(head.first_line.split(" ")[1])
        source, length = store.reader, int(head.get("content-length") or 0)
        if kind == "HEAD" or status in (204, 304):
            length = 0
        elif head.get("transfer-encoding") == "chunked":
            body = await _read_chunks(source)
            source, length = asyncio.StreamReader(), len(body)
            source.feed_data(body)
            head = head.with_length(length)
        if fault == "cut":
            return False
        is_object = kind == "GET" and status < 300
        if not length or (fault == "short" and not is_object):
            fault = None
        unsent = length // 2 if fault else length
        if fault:
            self.fired[fault] += 1
        client.writer.write((head.with_length(unsent) if fault == "short" else head).encode())
        while length:
            if not (data := await source.read(min(length, BUFFER_BYTES))):
                raise EOFError
            length -= len(data)
            data = data[:unsent]
            unsent -= len(data)
            self.read_bytes += len(data) if is_object else 0
            client.writer.write(data)
            await client.writer.drain()
        return fault != "truncate" and head.get("connection") != "close"


@contextmanager
def running_proxy(endpoint: str, delay_seconds: float = 0.03, seed: int = 1) -> Iterator[Proxy]:
    """Every request goes to `endpoint`, whatever its Host header says."""
    listener = socket.create_server(("127.0.0.1", 0))
    proxy = Proxy(f"http://127.0.0.1:{listener.getsockname()[1]}", endpoint, delay_seconds, seed)
    stop, stopped = socket.socketpair()

    async def serve() -> None:
        server = await asyncio.start_server(
            proxy._serve, sock=listener, limit=BUFFER_BYTES, backlog=1024
        )
        stopped.setblocking(False)
        await asyncio.get_running_loop().sock_recv(stopped, 1)
        server.close()

    with listener, stopped, ThreadPoolExecutor(1) as thread:
        serving = thread.submit(lambda: asyncio.run(serve()))
        with stop:
            yield proxy
        serving.result()
