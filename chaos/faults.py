"""The faults. Each fires and proves it, yields while it lasts, and then heals.

One that raises ends the run, so it has nothing to undo.
"""

import os
import random
import shutil
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from chaos.copies import CopyGuard, generation_of
from chaos.network import SPARK, Host, Link, Network, Throttle
from harness.cluster import AdminError, Cluster, Server, wait_until

FILE_WAIT_SECONDS = 5
REJOINED = "has rejoined"


class Missed(Exception):
    """The fault found nothing to act on, and has left the cluster as it was."""


@dataclass(frozen=True)
class Scene:
    cluster: Cluster
    network: Network
    guard: CopyGuard
    random: random.Random
    target: Server
    other: Server
    """The far side, for a fault between two servers."""

    @property
    def host(self) -> Host:
        return self.network.host_of(self.target)

    @property
    def is_on_worker(self) -> bool:
        return self.target in self.cluster.workers


@contextmanager
def _down(servers: Sequence[Server], how: signal.Signals = signal.SIGKILL) -> Iterator[None]:
    for server in servers:
        server.end(how)
    yield
    for server in servers:
        server.start()
    for server in servers:
        wait_until(server.is_ready, f"{server.name} is ready again")


def kill(scene: Scene) -> AbstractContextManager[None]:
    return _down([scene.target])


def terminate(scene: Scene) -> AbstractContextManager[None]:
    return _down([scene.target], signal.SIGTERM)


def restart_masters(scene: Scene) -> AbstractContextManager[None]:
    return _down(scene.cluster.masters)


@contextmanager
def wipe(scene: Scene) -> Iterator[None]:
    def rejoins() -> int:
        return sum(master.log.read_text().count(REJOINED) for master in scene.cluster.masters)

    before = rejoins()
    with kill(scene):
        shutil.rmtree(scene.target.folder)
        yield
    if not scene.is_on_worker:
        # A master is ready as soon as it knows a leader, which is before it may vote.
        wait_until(lambda: rejoins() > before, f"{scene.target.name} has rejoined")


def _catalogues(worker: Server) -> list[Path]:
    folders = sorted(worker.folder.glob("*/worker/catalogue"))
    if not folders:
        raise RuntimeError(f"{worker.name} has no catalogue")
    return folders


@contextmanager
def delete_catalogue(scene: Scene) -> Iterator[None]:
    with kill(scene):
        for folder in _catalogues(scene.target):
            shutil.rmtree(folder)
        yield


@contextmanager
def garble_catalogue(scene: Scene) -> Iterator[None]:
    with kill(scene):
        files = [f for c in _catalogues(scene.target) for f in sorted(c.rglob("*")) if f.is_file()]
        if not sum(f.write_bytes(scene.random.randbytes(f.stat().st_size)) for f in files):
            raise RuntimeError(f"the catalogue of {scene.target.name} has no bytes to overwrite")
        yield


@contextmanager
def freeze(scene: Scene) -> Iterator[None]:
    scene.target.freeze()
    yield
    scene.target.thaw()


@contextmanager
def _damaged(scene: Scene, damage: Callable[[BinaryIO, int], object]) -> Iterator[None]:
    """Damages the largest file that the worker has, at a random offset."""

    def strike() -> bool:
        # The worker deletes files at any time.
        with suppress(FileNotFoundError):
            if paths := list(scene.target.folder.glob("*/worker/*.slot")):
                path = max(paths, key=lambda path: path.stat().st_size)
                with path.open("r+b", buffering=0) as file:
                    offset = scene.random.randrange(os.fstat(file.fileno()).st_size)
                    before = os.pread(file.fileno(), 1, offset)
                    scene.guard.add_damage(generation_of(path))
                    damage(file, offset)
                    if os.pread(file.fileno(), 1, offset) == before:
                        raise RuntimeError(f"byte {offset} of {path} has not changed")
                return True
        return False

    try:
        wait_until(strike, "the worker has a committed file", FILE_WAIT_SECONDS)
    except TimeoutError as error:
        raise Missed(error) from error
    yield


def flip_byte(scene: Scene) -> AbstractContextManager[None]:
    def flip(file: BinaryIO, offset: int) -> None:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ scene.random.randrange(1, 256)]), offset)

    return _damaged(scene, flip)


def truncate(scene: Scene) -> AbstractContextManager[None]:
    return _damaged(scene, lambda file, offset: file.truncate(offset))


def _both_ways(host: Host, others: Sequence[Host]) -> list[Link]:
    return [link for other in others for link in [(host, other), (other, host)]]


def isolate(scene: Scene) -> AbstractContextManager[None]:
    others = [host for host in [SPARK, *scene.network.hosts] if host != scene.host]
    return scene.network.cut(_both_ways(scene.host, others))


def cut_pair(scene: Scene) -> AbstractContextManager[None]:
    return scene.network.cut(_both_ways(scene.host, [scene.network.host_of(scene.other)]))


def cut_from_spark(scene: Scene) -> AbstractContextManager[None]:
    return scene.network.cut(_both_ways(scene.host, [SPARK]))


def cut_one_way(scene: Scene) -> AbstractContextManager[None]:
    links = _both_ways(scene.host, [scene.network.host_of(scene.other)])
    return scene.network.cut([scene.random.choice(links)])


@contextmanager
def slow_link(scene: Scene) -> Iterator[None]:
    # A master sends so little that only a far lower rate holds it back.
    kilobits = scene.random.choice([1_000, 10_000, 50_000] if scene.is_on_worker else [16, 64])
    throttle = Throttle(scene.host, kilobits)
    yield
    if throttle.remove() == 0:
        raise Missed("no packet was held back")


def _wait_for_leader(cluster: Cluster, among: Sequence[Server]) -> None:
    def leads() -> bool:
        with suppress(AdminError):
            return cluster.leader() in among
        return False

    wait_until(leads, f"{' or '.join(master.name for master in among)} leads", 30)


@contextmanager
def drain(scene: Scene) -> Iterator[None]:
    _wait_for_leader(scene.cluster, scene.cluster.masters)
    scene.cluster.show("workers", "drain", scene.target.address)
    with wipe(scene):
        yield


@contextmanager
def transfer(scene: Scene) -> Iterator[None]:
    for master in scene.cluster.masters:
        wait_until(master.is_ready, f"{master.name} knows a leader")
    _wait_for_leader(scene.cluster, scene.cluster.masters)
    if scene.cluster.leader() is scene.target:
        raise Missed("it leads already")
    scene.cluster.show("masters", "transfer", scene.target.address)
    _wait_for_leader(scene.cluster, [scene.target])
    yield


@dataclass(frozen=True)
class Kind:
    fire: Callable[[Scene], AbstractContextManager[None]]
    roles: Sequence[str]
    """Its targets in one pass through the faults. A role that is named twice is hit twice."""
    destroys: bool = False
    """On a worker, it may destroy copies. A kill does, of the slots that are not committed."""
    holds_masters: Sequence[str] = ()
    """The roles for which no other fault may be on any master meanwhile."""
    is_instant: bool = False
    has_other: bool = False
    """It also affects a second server."""


WORKER = ["worker"]
ANY = ["worker", "worker", "leader", "follower"]
KINDS = {
    "kill": Kind(kill, [*ANY, "leader"], destroys=True),
    "wipe": Kind(
        wipe, ["worker", "leader", "follower"], destroys=True, holds_masters=["leader", "follower"]
    ),
    "delete-catalogue": Kind(delete_catalogue, WORKER, destroys=True),
    "garble-catalogue": Kind(garble_catalogue, WORKER, destroys=True),
    "freeze": Kind(freeze, ANY),
    "terminate": Kind(terminate, ["worker", "worker", "leader"]),
    "restart-masters": Kind(restart_masters, ["leader"], holds_masters=["leader"]),
    "flip-byte": Kind(flip_byte, WORKER * 2, destroys=True, is_instant=True),
    "truncate": Kind(truncate, WORKER * 2, destroys=True, is_instant=True),
    "isolate": Kind(isolate, ANY),
    "cut-pair": Kind(cut_pair, ["worker", "worker", "leader"], has_other=True),
    "cut-from-spark": Kind(cut_from_spark, ["worker", "worker", "leader"]),
    "cut-one-way": Kind(cut_one_way, ["worker", "worker", "leader"], has_other=True),
    "slow-link": Kind(slow_link, ["worker", "worker", "leader"]),
    "drain": Kind(drain, WORKER, destroys=True, holds_masters=WORKER),
    "transfer": Kind(transfer, ["follower"], holds_masters=["follower"], is_instant=True),
}
