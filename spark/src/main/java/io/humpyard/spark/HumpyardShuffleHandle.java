package io.humpyard.spark;

import org.apache.spark.ShuffleDependency;
import org.apache.spark.shuffle.BaseShuffleHandle;

/** What the driver tells every task about a shuffle. */
final class HumpyardShuffleHandle<K, V, C> extends BaseShuffleHandle<K, V, C> {
  private static final long serialVersionUID = 1L;

  final long runId;

  /** The number of fields if the records are Spark SQL rows, and otherwise -1. */
  final int rowFields;

  final boolean barrier;

  private final int maps;
  private final int codec;

  HumpyardShuffleHandle(
      int shuffleId, ShuffleDependency<K, V, C> dependency, long runId, Settings settings) {
    super(shuffleId, dependency);
    this.runId = runId;
    boolean plain = dependency.aggregator().isEmpty() && dependency.keyOrdering().isEmpty();
    rowFields = plain ? SparkCompat.rowFields(dependency.serializer()) : -1;
    barrier = dependency.rdd().isBarrier();
    maps = dependency.rdd().getNumPartitions();
    codec = settings.codec(rowFields >= 0 ? rowFields : Native.LZ4);
  }

  int partitions() {
    return dependency().partitioner().numPartitions();
  }

  /** A partitioner has no partitions when its input is empty, and then nothing is written. */
  int nativePartitions() {
    return Math.max(1, partitions());
  }

  long nativeShuffle(long client) {
    return Native.shuffle(
        client,
        shuffleId(),
        maps,
        nativePartitions(),
        codec,
        SparkCompat.wantsChecksum(dependency()));
  }
}
