package io.humpyard.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.shuffle.api.ShuffleDriverComponents;
import org.apache.spark.shuffle.sort.io.LocalDiskShuffleDataIO;
import org.apache.spark.shuffle.sort.io.LocalDiskShuffleDriverComponents;

/**
 * Tells Spark that map output outlives executors. The shuffle manager installs it. The rest is
 * inherited, because only Spark's own components pass a shuffle's removal on to the manager.
 */
public final class HumpyardShuffleDataIO extends LocalDiskShuffleDataIO {
  private final boolean remote;

  public HumpyardShuffleDataIO(SparkConf conf) {
    super(conf);
    // A copy of one context's settings can bring this class to another that shuffles locally.
    remote = SparkDefaults.shufflesRemotely(conf);
  }

  @Override
  public ShuffleDriverComponents driver() {
    return new LocalDiskShuffleDriverComponents() {
      @Override
      public boolean supportsReliableStorage() {
        return remote;
      }
    };
  }
}
