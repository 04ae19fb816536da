"""Which jobs there are, in which groups, and how large."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bench.jobs import Job, JvmRdd, LocalRead, Numbers, PythonRdd, Query, SkewJoin, Table
from harness import tpc


@dataclass(frozen=True)
class Group:
    """The jobs of one table. `scale` is the TPC scale for queries, and otherwise a factor."""

    name: str
    scale: float
    jobs: Sequence[Job]


def generated(scale: float) -> dict[str, list[Job]]:
    def scaled(count: int) -> int:
        return max(1, round(count * scale))

    return {
        "large": [
            Numbers("numbers-16x200", 200, scaled(30_000_000), maps=16),
            Numbers("numbers-16x2000", 2000, scaled(30_000_000), maps=16),
            Numbers("numbers-1000x1000", 1000, scaled(30_000_000), maps=1000),
            Table("lineitem-200", 200, "tpch", 2 * scale, "lineitem", "l_orderkey"),
            Table("lineitem-2000", 2000, "tpch", 2 * scale, "lineitem", "l_orderkey"),
        ],
        "tiny": [Numbers("tiny-8x200", 200, scaled(10_000), maps=8)],
        "shapes": [
            Table("store-sales-500", 500, "tpcds", scale, "store_sales", "ss_ticket_number"),
            Table("orders-64", 64, "tpch", 4 * scale, "orders", "o_custkey"),
            Table("customer-400", 400, "tpch", 25 * scale, "customer", "c_custkey"),
        ],
        "adaptive": [
            SkewJoin("skew-join", scaled(16_000_000)),
            LocalRead("local-read", scaled(16_000_000)),
        ],
        "rdds": [
            JvmRdd("kryo-rdd", "kryoObjects", scaled(8_000_000)),
            JvmRdd("java-rdd", "javaObjects", scaled(5_000_000)),
            JvmRdd("terasort-records", "randomRecords", scaled(8_000_000)),
            PythonRdd("python-rdd", scaled(600_000)),
        ],
    }


def names() -> list[str]:
    """Of the groups, and then of the jobs that are not queries."""
    groups = generated(1)
    return [*groups, *tpc.QUERIES, *(job.name for jobs in groups.values() for job in jobs)]


def choose(
    wanted: Sequence[str],
    scales: Sequence[float],
    queries: Sequence[str],
    query_scales: Mapping[tpc.Benchmark, float],
) -> list[Group]:
    """The groups with the jobs that are named, and with all their queries if none is named."""
    groups = [
        Group(name, scale, [job for job in jobs if name in wanted or job.name in wanted])
        for scale in scales
        for name, jobs in generated(scale).items()
    ]
    for benchmark, scale in query_scales.items():
        if benchmark in wanted:
            chosen = [name for name in tpc.QUERIES[benchmark] if name in queries or not queries]
            groups.append(Group(benchmark, scale, [Query(q, benchmark, scale) for q in chosen]))
    return [group for group in groups if group.jobs]
