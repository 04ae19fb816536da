"""Short jobs of different shapes. They run inside the driver, and each returns a digest."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from harness.queries import digest

SETTINGS = {
    "spark.master": "local[2]",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "24",
    # Small enough for these jobs to read ranges of partitions and ranges of maps.
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "4m",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "4m",
}


def _noise(spark: SparkSession, rows: int, key: str, columns: int, prefix: str = "c") -> DataFrame:
    """Rows of a key and of numbers that do not compress."""
    hashes = [f"xxhash64(id, {n}) as {prefix}{n}" for n in range(columns)]
    return spark.range(0, rows, 1, 16).selectExpr(f"{key} as key", *hashes)


def _adapt(spark: SparkSession, enabled: bool) -> None:
    """Adaptive plans draw partitions by stored size, so their digests leave partitions out."""
    spark.conf.set("spark.sql.adaptive.enabled", enabled)


def repartition(spark: SparkSession) -> tuple[int, ...]:
    _adapt(spark, False)
    return digest(_noise(spark, 1_500_000, "id", 16).repartition(50, "key"))


def join(spark: SparkSession) -> tuple[int, ...]:
    _adapt(spark, True)
    items, orders = _noise(spark, 1_200_000, "id div 4", 4), _noise(spark, 300_000, "id", 4, "d")
    return digest(items.join(orders, "key"), by_partition=False)


def aggregation(spark: SparkSession) -> tuple[int, ...]:
    _adapt(spark, False)
    groups = _noise(spark, 1_500_000, "concat('customer ', id % 300007)", 2).groupBy("key")
    return digest(groups.agg(f.max("c0"), f.count_distinct(f.col("c1") % 3)))


def skewed_join(spark: SparkSession) -> tuple[int, ...]:
    _adapt(spark, True)
    events = _noise(spark, 1_000_000, "if(id % 5 = 0, id % 50000, 0)", 8)
    return digest(events.join(_noise(spark, 50_000, "id", 2, "d"), "key"), by_partition=False)


JOBS = [repartition, join, aggregation, skewed_join]
