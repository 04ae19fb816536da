"""A Spark driver in a process of its own, so that versions and shuffle managers run side by side."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar, cast

from harness.cluster import clean_environment, wait_until
from harness.paths import JAR, ROOT, TOOLS

T = TypeVar("T")
JOB_SECONDS = 900


class SparkError(Exception):
    """What the driver raised, as text."""


def humpyard_settings(masters: str) -> dict[str, str]:
    return {
        "spark.shuffle.manager": "io.humpyard.spark.HumpyardShuffleManager",
        "spark.humpyard.masters": masters,
    }


class Driver:
    def __init__(self, pipe: "Connection[Any, Any]", folder: Path) -> None:
        self.pipe = pipe
        self.folder = folder

    def start(self, settings: Mapping[str, str]) -> None:
        """Replaces the SparkSession with one that has these settings. The JVM stays."""
        self._ask(dict(settings))

    def run(self, job: Callable[..., T], *arguments: object) -> T:
        """Calls `job(spark, *arguments)` in the driver, which imports it by name."""
        return cast(T, self._ask((job, arguments)))

    def shuffle_files(self) -> list[Path]:
        return list((self.folder / "local").rglob("shuffle_*"))

    def _ask(self, request: object) -> object:
        self.pipe.send(request)
        if not self.pipe.poll(JOB_SECONDS):
            raise TimeoutError(f"Spark did not answer; see {self.folder / 'driver.log'}")
        succeeded, value = self.pipe.recv()
        if not succeeded:
            raise SparkError(value)
        return value


@contextmanager
def running_driver(version: str, folder: Path, memory: str = "2g") -> Iterator[Driver]:
    """A driver with no session yet. It and its executors write only under `folder`."""
    packages = TOOLS / f"spark-{version}"
    home = folder / "home"
    home.mkdir(parents=True)
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(packages / "pyspark" / part)
    classes = os.pathsep.join(map(str, [JAR, ROOT / "spark" / "target" / "test-classes"]))
    defaults = {
        "spark.driver.memory": memory,
        "spark.driver.extraClassPath": classes,
        "spark.executor.extraClassPath": classes,
        "spark.local.dir": folder / "local",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    (home / "conf").mkdir()
    lines = [f"{name} {value}\n" for name, value in defaults.items()]
    (home / "conf" / "spark-defaults.conf").write_text("".join(lines))
    environment = clean_environment() | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.12" if version.startswith("3.") else "2.13",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join(
            map(str, [packages, ROOT, ROOT / "integration-tests" / "processes"])
        ),
    }
    ours, theirs = Pipe()
    with theirs, (folder / "driver.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "harness.driver_main", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
    try:
        yield Driver(ours, folder)
    finally:
        ours.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        wait_until(lambda: _kill_group(process), "Spark's processes have ended")


def _kill_group(leader: "subprocess.Popen[bytes]") -> bool:
    """Returns true once nothing is left of the driver, its JVM and its executors."""
    leader.poll()
    try:
        os.killpg(leader.pid, signal.SIGKILL)
    except ProcessLookupError:
        return True
    return False
