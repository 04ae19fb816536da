"""Masters and workers as separate processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from harness.paths import BINARY


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s until {what}")
        time.sleep(0.05)


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in sockets]


def clean_environment() -> dict[str, str]:
    """Without the caller's own Humpyard and Spark settings."""
    prefixes = ("HUMPYARD_", "SPARK_", "PYSPARK_")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


class Server:
    def __init__(self, role: str, address: str, folder: Path, options: Sequence[str]) -> None:
        self.address = address
        self.folder = folder
        self.log = folder.with_suffix(".log")
        self.command = [str(BINARY), role, "--listen", address, "--data-dir", str(folder), *options]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=clean_environment())

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        self.process.send_signal(how)
        return self.process.wait(60)

    def get(self, path: str) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.address}{path}", timeout=10) as response:
            return str(response.read().decode())

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.address} has exited:\n{self.log.read_text()}")
        try:
            return bool(self.get("/readyz"))
        except OSError:
            return False

    def metric(self, name: str) -> float:
        samples = (line.rsplit(" ", 1) for line in self.get("/metrics").splitlines())
        return next(float(value) for sample, value in samples if sample == name)


class Cluster:
    def __init__(self) -> None:
        self.masters: list[Server] = []
        self.workers: list[Server] = []

    @property
    def addresses(self) -> str:
        return ",".join(master.address for master in self.masters)

    def show(self, *command: str) -> str:
        """The output of an admin command."""
        words = [str(BINARY), *command, "--masters", self.addresses]
        return subprocess.check_output(words, text=True, env=clean_environment())

    def json(self, command: str) -> Any:
        return json.loads(self.show(command, "--json"))

    def total(self, metric: str) -> float:
        return sum(worker.metric(f"humpyard_worker_{metric}") for worker in self.workers)

    def wait_until_ready(self) -> None:
        servers = self.masters + self.workers
        wait_until(lambda: all(server.is_ready() for server in servers), "every server is ready")


@contextmanager
def running_cluster(
    folder: Path,
    masters: int,
    workers: int,
    master_options: Sequence[str] = (),
    worker_options: Sequence[str] = (),
) -> Iterator[Cluster]:
    cluster = Cluster()
    addresses = free_addresses(masters + workers)
    peers = ",".join(addresses[:masters])
    try:
        for n, address in enumerate(addresses[:masters]):
            options = [*(["--peers", peers] if masters > 1 else []), *master_options]
            cluster.masters.append(Server("master", address, folder / f"master-{n}", options))
        for n, address in enumerate(addresses[masters:]):
            options = ["--masters", peers, *worker_options]
            cluster.workers.append(Server("worker", address, folder / f"worker-{n}", options))
        cluster.wait_until_ready()
        yield cluster
    finally:
        for server in cluster.workers + cluster.masters:
            server.stop()
