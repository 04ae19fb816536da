package io.humpyard.spark;

import java.util.Arrays;
import org.apache.spark.Partitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import scala.Option;
import scala.Product2;
import scala.collection.Iterator;

/** One map task's output. It holds native memory only during {@link #write}. */
final class HumpyardShuffleWriter<K, V, C> extends ShuffleWriter<K, V> {
  private final NativeClient client;
  private final HumpyardShuffleHandle<K, V, C> shuffle;
  private final ShuffleDependency<K, V, C> dependency;
  private final long mapId;
  private final TaskContext context;
  private final ShuffleWriteMetricsReporter metrics;
  private long[] sizes;
  private MapStatus status;

  HumpyardShuffleWriter(
      NativeClient client,
      HumpyardShuffleHandle<K, V, C> shuffle,
      long mapId,
      TaskContext context,
      ShuffleWriteMetricsReporter metrics) {
    this.client = client;
    this.shuffle = shuffle;
    this.dependency = shuffle.dependency();
    this.mapId = mapId;
    this.context = context;
    this.metrics = metrics;
  }

  @Override
  public void write(Iterator<Product2<K, V>> records) {
    Iterator<? extends Product2<K, ?>> output =
        dependency.mapSideCombine() ? combine(records) : records;
    try (PageWriter pages = new PageWriter(client, shuffle, context)) {
      long count = shuffle.rowFields >= 0 ? writeRows(output, pages) : writeObjects(output, pages);
      long[] checksum = new long[1];
      long[] stored = new long[shuffle.nativePartitions()];
      String receipt = pages.finish(stored, checksum);
      sizes = Arrays.copyOf(stored, shuffle.partitions());
      // Adaptive execution takes a stage with no records written for an empty one.
      metrics.incRecordsWritten(count);
      metrics.incBytesWritten(Arrays.stream(sizes).sum());
      metrics.incWriteTime(pages.nativeNanos());
      status =
          SparkCompat.mapStatus(Locations.of(receipt, shuffle.barrier), sizes, mapId, checksum[0]);
    }
  }

  /** The aggregator's own methods would spill with the default serializer, not this shuffle's. */
  private Iterator<Product2<K, C>> combine(Iterator<Product2<K, V>> records) {
    return SparkCompat.sorter(
            context, dependency.aggregator(), Option.empty(), dependency.serializer())
        .insertAllAndUpdateMetrics(records);
  }

  /** Spark reuses the row, so its bytes are copied before the next is asked for. */
  private long writeRows(Iterator<? extends Product2<K, ?>> records, PageWriter pages) {
    Partitioner partitioner = dependency.partitioner();
    long count = 0;
    long bytes = 0;
    while (records.hasNext()) {
      Product2<K, ?> record = records.next();
      UnsafeRow row = (UnsafeRow) record._2();
      int length = row.getSizeInBytes();
      pages.write(
          partitioner.getPartition(record._1()), row.getBaseObject(), row.getBaseOffset(), length);
      bytes += length;
      count++;
    }
    SparkCompat.addDataSize(dependency.serializer(), bytes);
    return count;
  }

  private long writeObjects(Iterator<? extends Product2<K, ?>> records, PageWriter pages) {
    Partitioner partitioner = dependency.partitioner();
    RecordSerializer serializer =
        new RecordSerializer(dependency.serializer(), shuffle.partitions(), pages);
    long count = 0;
    while (records.hasNext()) {
      Product2<K, ?> record = records.next();
      serializer.write(partitioner.getPartition(record._1()), record._1(), record._2());
      count++;
    }
    serializer.finish();
    return count;
  }

  @Override
  public Option<MapStatus> stop(boolean success) {
    return Option.apply(success ? status : null);
  }

  @Override
  public long[] getPartitionLengths() {
    return sizes;
  }
}
