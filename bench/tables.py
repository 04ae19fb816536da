"""Measurements as Markdown."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from bench.figures import MIB, print_row, print_table
from bench.results import BUILT_IN, FLOOR, HUMPYARD, PEER, SECURED, Measurement
from harness import tpc

# A heading, and the sides whose times are the numerator and the denominator.
RATIOS = [
    ("Speed-up", BUILT_IN, HUMPYARD),
    ("Speed-up over peer", PEER, HUMPYARD),
    ("Cost of security", SECURED, HUMPYARD),
    ("Times the floor", HUMPYARD, FLOOR),
]

Row = dict[str, str]


def print_saved(measurements: Iterable[Measurement]) -> None:
    tables = defaultdict(list)
    for each in measurements:
        tables[each.spark, each.group, each.scale, tuple(each.runs)].append(each)
    for table in tables.values():
        print_group(table)


def print_group(measurements: Iterable[Measurement]) -> None:
    """Prints each row as it arrives. All have the same Spark, group, scale and sides."""
    seen: list[Measurement] = []
    for each in measurements:
        row = job_row(each)
        if not seen:
            print_table(
                f"Spark {each.spark}, {each.group} at scale {each.scale:g}: "
                "median seconds (fastest-slowest), and MiB per copy",
                row,
            )
        print_row(row.values())
        seen.append(each)
    if len(seen) > 1:
        summary = total_row(seen) if is_query(seen[0]) else mean_row(seen)
        print_row(summary.get(heading, "") for heading in row)
    if is_query(seen[0]) and {BUILT_IN, HUMPYARD} <= seen[0].runs.keys():
        print_verdicts(seen)


def print_growth(measurements: Iterable[Measurement]) -> None:
    """Compares each job with itself at its smallest scale, if it has run at several."""
    smallest: dict[tuple[str, str, str, str], Measurement] = {}
    rows = []
    for each in sorted(measurements, key=lambda each: each.scale):
        for side in each.runs:
            small = smallest.setdefault((each.spark, each.group, each.job, side), each)
            if small is not each:
                rows.append(growth_row(small, each, side))
    if rows:
        title = "Growth with the data, and peak resident MiB at each size"
        print_table(title, rows[0], (row.values() for row in rows))


def is_query(measurement: Measurement) -> bool:
    return measurement.group in tpc.QUERIES


def ratios(measurement: Measurement) -> list[tuple[str, str, str]]:
    return [ratio for ratio in RATIOS if set(ratio[1:]) <= measurement.runs.keys()]


def total(measurements: Sequence[Measurement], side: str, figure: str = "seconds") -> float:
    return sum(each.median(side, figure) for each in measurements)


def total_row(measurements: Sequence[Measurement]) -> Row:
    """Sums of medians."""
    first = measurements[0]
    row = {"Job": "Total"}
    row |= {side.capitalize(): f"{total(measurements, side):.2f}" for side in first.runs}
    for heading, side, other in ratios(first):
        row[heading] = f"{total(measurements, side) / total(measurements, other):.2f}x"
    for side in first.runs if is_query(first) else []:
        row[f"In shuffle, {side}"] = f"{total(measurements, side, 'shuffle_seconds'):.2f}"
    for side in first.runs:
        if side != FLOOR:
            row[f"MiB, {side}"] = f"{total(measurements, side, 'written_bytes') / MIB:.1f}"
    return row


def job_row(measurement: Measurement) -> Row:
    row = total_row([measurement]) | {"Job": measurement.job}
    for side in measurement.runs:
        times = measurement.times(side)
        row[side.capitalize()] += f" ({min(times):.2f}-{max(times):.2f})"
    return row


def mean_row(measurements: Sequence[Measurement]) -> Row:
    row = {"Job": "Geometric mean"}
    for heading, side, other in ratios(measurements[0]):
        mean = statistics.geometric_mean(each.ratio(side, other) for each in measurements)
        row[heading] = f"{mean:.2f}x"
    return row


def growth_row(small: Measurement, large: Measurement, side: str) -> Row:
    def peak(measurement: Measurement, figure: str) -> str:
        peaks = [getattr(run, figure) for run in measurement.runs[side]]
        return "-" if None in peaks else f"{max(peaks) / MIB:.0f}"

    return {
        "Job": f"{large.job}, Spark {large.spark}, {side}",
        "Data": f"{large.scale / small.scale:g}x",
        "Time": f"{large.median(side) / small.median(side):.2f}x",
        "Driver beside its heap": ", ".join(peak(m, "driver_bytes") for m in (small, large)),
        "Largest worker": ", ".join(peak(m, "worker_bytes") for m in (small, large)),
    }


def print_verdicts(queries: Sequence[Measurement]) -> None:
    print("\nHumpyard against the built-in shuffle:\n")
    for word, side, other in [("Slower", HUMPYARD, BUILT_IN), ("Faster", BUILT_IN, HUMPYARD)]:
        names = [each.job for each in queries if each.is_slower_beyond_noise(side, other)]
        print(f"- {word}, with ranges that do not overlap: {', '.join(names) or 'none'}")
    for label, figure in [("Time in shuffle", "shuffle_seconds"), ("Bytes", "written_bytes")]:
        if whole := total(queries, BUILT_IN, figure):
            print(f"- {label}: {total(queries, HUMPYARD, figure) / whole:.0%}", flush=True)
