"""What the benchmark measures, and its JSON form."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

BUILT_IN = "built-in"
HUMPYARD = "humpyard"
SECURED = "secured"
FLOOR = "floor"
PEER = "peer"
SIDES = [BUILT_IN, HUMPYARD, SECURED, FLOOR, PEER]


@dataclass(frozen=True)
class Run:
    seconds: float
    # These three are sums of Spark's task metrics. The bytes are those of one copy.
    write_seconds: float
    fetch_wait_seconds: float
    written_bytes: int
    # Peak resident sizes. The driver's leaves its heap out, so is known only if that is fixed.
    driver_bytes: int | None
    worker_bytes: int | None

    @property
    def shuffle_seconds(self) -> float:
        return self.write_seconds + self.fetch_wait_seconds


@dataclass(frozen=True)
class Measurement:
    """The timed runs of one job, by side."""

    spark: str
    group: str
    scale: float
    job: str
    runs: dict[str, list[Run]]

    def times(self, side: str) -> list[float]:
        return [run.seconds for run in self.runs[side]]

    def median(self, side: str, figure: str = "seconds") -> float:
        return statistics.median(float(getattr(run, figure)) for run in self.runs[side])

    def ratio(self, side: str, other: str) -> float:
        return self.median(side) / self.median(other)

    def is_slower_beyond_noise(self, side: str, other: str) -> bool:
        """Every run of `side` took longer than every run of `other`."""
        return min(self.times(side)) > max(self.times(other))


def save(measurements: Iterable[Measurement], file: Path) -> None:
    file.write_text(json.dumps([asdict(each) for each in measurements], indent=1) + "\n")


def load(files: Sequence[Path]) -> list[Measurement]:
    """A job that is measured again replaces the earlier one whole, so no ratio spans two files."""
    latest = {}
    for file in files:
        for fields in json.loads(file.read_text()):
            runs = {side: [Run(**run) for run in runs] for side, runs in fields["runs"].items()}
            each = Measurement(**fields | {"runs": runs})
            latest[each.spark, each.group, each.scale, each.job] = each
    return list(latest.values())
