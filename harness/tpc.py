"""TPC-H and TPC-DS data, generated once."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

from harness.paths import TOOLS


def data(benchmark: Literal["tpch", "tpcds"], scale: float, table: str | None = None) -> Path:
    """A folder of Parquet files, one for each table or for `table` alone."""
    folder = TOOLS / f"{benchmark}-{scale:g}-{table or 'all'}"
    if not folder.exists():
        print(f"==> Generating {benchmark} data at scale {scale:g} into {folder}", flush=True)
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        generator = Path(sys.executable).with_name("tpcgen-cli")
        options = [f"--scale-factor={scale}", f"--output-dir={partial}"]
        options += [f"--tables={table}"] if table else []
        subprocess.run([generator, benchmark, "parquet", "--quiet", *options], check=True)
        partial.rename(folder)
    return folder
