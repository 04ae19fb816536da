"""TPC-H and TPC-DS: their data, generated once, and their queries."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal
from zipfile import ZipFile

from harness.paths import QUERY_TEXTS, TOOLS

Benchmark = Literal["tpch", "tpcds"]

IN_TWO_PARTS = {14, 23, 24, 39}
QUERIES: dict[Benchmark, list[str]] = {
    "tpch": [f"q{n}" for n in range(1, 23)],
    "tpcds": [
        f"q{n}{part}" for n in range(1, 100) for part in ("ab" if n in IN_TWO_PARTS else [""])
    ],
}


def query_text(benchmark: Benchmark, query: str) -> str:
    with ZipFile(QUERY_TEXTS) as jar:
        text = jar.read(f"{benchmark}/{query}.sql").decode()
    # Spark's text of query 30 has another name for this column than the generator has.
    return re.sub(r"c_last_review_date\b", "c_last_review_date_sk", text)


def data(benchmark: Benchmark, scale: float, table: str | None = None) -> Path:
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
