package io.humpyard.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;

/** Loses the rows of partition 1 without an error, which the benchmark must notice. */
public final class LossyShuffleManager extends FloorShuffleManager {
  public LossyShuffleManager(SparkConf conf) {
    super(conf);
  }

  @Override
  public <K, C> ShuffleReader<K, C> getReader(
      ShuffleHandle handle,
      int startMap,
      int endMap,
      int start,
      int end,
      TaskContext context,
      ShuffleReadMetricsReporter metrics) {
    return super.getReader(handle, startMap, endMap, start == 1 ? 2 : start, end, context, metrics);
  }
}
