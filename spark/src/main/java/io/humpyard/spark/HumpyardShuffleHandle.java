package io.humpyard.spark;

import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkEnv;
import org.apache.spark.shuffle.BaseShuffleHandle;
import scala.Option;

/** What the driver tells every task about a shuffle. */
final class HumpyardShuffleHandle<K, V, C> extends BaseShuffleHandle<K, V, C> {
  private static final long serialVersionUID = 1L;

  final long runId;

  /** The application's own, so executors need no file and never see the tenant's token. */
  final String credentials;

  /** The number of fields if the records are Spark SQL rows, and otherwise -1. */
  final int rowFields;

  final boolean barrier;

  private final boolean encrypted;
  private final int maps;
  private final int codec;

  HumpyardShuffleHandle(
      int shuffleId,
      ShuffleDependency<K, V, C> dependency,
      NativeClient driver,
      Settings settings) {
    super(shuffleId, dependency);
    runId = driver.runId;
    credentials = driver.credentials;
    encrypted = settings.encrypted;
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
        SparkCompat.wantsChecksum(dependency()),
        encrypted ? key() : null);
  }

  private static byte[] key() {
    Option<byte[]> key = SparkEnv.get().securityManager().getIOEncryptionKey();
    if (key.isEmpty()) {
      throw new HumpyardException(Settings.ENCRYPTION + " is set, and this JVM has no I/O key");
    }
    return key.get();
  }
}
