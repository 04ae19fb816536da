"""Runs Spark jobs against 3 masters and 4 workers under random faults, and checks every job."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from chaos import run, sandbox
from chaos.faults import KINDS
from harness.paths import SPARK_VERSIONS

# Set only for the copy of this program that runs in the sandbox.
FOLDER_VARIABLE = "CHAOS_SANDBOX_FOLDER"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    add = parser.add_argument
    add("--faults", type=int, default=200, metavar="N", help="how many (default: %(default)s)")
    add("--seed", type=int, default=random.randrange(2**32), help="default: a random one")
    add("--spark", choices=SPARK_VERSIONS, default=SPARK_VERSIONS[-1], help="default: %(default)s")
    add(
        "--skip",
        nargs="+",
        choices=KINDS,
        default=[],
        metavar="KIND",
        help=f"faults to leave out, of: {', '.join(KINDS)}",
    )
    options = parser.parse_args()
    if options.faults < 1 or set(options.skip) == set(KINDS):
        parser.error("there must be at least one fault")
    return options


def main() -> int:
    options = parse_options()
    if FOLDER_VARIABLE in os.environ:
        kinds = [kind for kind in KINDS if kind not in options.skip]
        folder = Path(os.environ[FOLDER_VARIABLE])
        return 0 if run.passes(folder, options.spark, kinds, options.faults, options.seed) else 1

    sandbox.require_tools()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="humpyard-chaos-"))
    print(f"Seed {options.seed}, Spark {options.spark}, logs in {folder}", flush=True)
    command = [sys.executable, "-u", "-m", "chaos", *sys.argv[1:], "--seed", str(options.seed)]
    try:
        status = sandbox.run(command, {FOLDER_VARIABLE: str(folder)})
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    else:
        if status != 0:
            print(f"FAILED with seed {options.seed}. The logs and data are in {folder}")
            return status
        print("Passed")
    shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(main())
