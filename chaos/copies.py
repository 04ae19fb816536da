"""Keeps one copy of every slot intact, so that no fault excuses a failed task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.cluster import AdminError, Cluster, Server, wait_until

HEALTHY = ("open", "committed")


def generation_of(slot_file: Path) -> int:
    return int(slot_file.name.split("-")[0])


def _key(slot: Any) -> tuple[int, int]:
    return slot["shuffle"], slot["slot"]


class CopyGuard:
    """Only one worker at a time may have lost copies that are not yet made good."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._wounded: Server | None = None
        self._damaged_generations: set[int] = set()
        self._doubtful_slots: set[tuple[int, int]] = set()

    def wounded(self, worker: Server) -> None:
        """Call it when a worker that may have lost copies has registered again.

        A slot that has lost a copy to a restart still shows as open, so each of the worker's open
        slots is in doubt until its commit.
        """

        def has_listed() -> bool:
            try:
                slots = self._cluster.json("slots")
            except AdminError:
                return False
            held = [slot for slot in slots if worker.address in (slot["primary"], slot["peer"])]
            self._doubtful_slots = {_key(slot) for slot in held if slot["state"] == "open"}
            return True

        self._wounded = worker
        wait_until(has_listed, "a leader lists the slots")

    def add_damage(self, generation: int) -> None:
        """The master may never hear of it, so it stands until the shuffle is removed."""
        self._damaged_generations.add(generation)

    def may_lose_copies(self) -> Sequence[Server]:
        """The answer holds only while no fault that destroys copies is under way."""
        if self._is_made_good():
            return self._cluster.workers
        return [self._wounded] if self._wounded else []

    def _is_made_good(self) -> bool:
        try:
            if self._damaged_generations:
                shuffles = self._cluster.json("shuffles")
                self._damaged_generations &= {shuffle["generation"] for shuffle in shuffles}
            slots = self._cluster.json("slots")
        except AdminError:
            return False
        self._doubtful_slots &= {_key(slot) for slot in slots if slot["state"] == "open"}
        is_suspect = self._damaged_generations or self._doubtful_slots
        return not is_suspect and all(slot["state"] in HEALTHY for slot in slots)
