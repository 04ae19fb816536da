package io.humpyard.spark;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.Partitioner;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.BaseShuffleHandle;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import scala.Option;
import scala.Product2;
import scala.collection.Iterator;

/**
 * The benchmark's floor: it copies each row once, off the heap, and reads it where it lies.
 *
 * <p>It serves SQL rows in local mode, where no task runs twice, and reads whole partitions only.
 * It extends {@link SortShuffleManager} because Spark SQL copies every row for any other manager.
 */
public class FloorShuffleManager extends SortShuffleManager {
  private final FloorChunks chunks = new FloorChunks();
  private final Map<Integer, FloorRows> shuffles = new ConcurrentHashMap<>();

  public FloorShuffleManager(SparkConf conf) {
    super(conf);
  }

  @Override
  public <K, V, C> ShuffleHandle registerShuffle(
      int shuffleId, ShuffleDependency<K, V, C> dependency) {
    int fields = SparkCompat.rowFields(dependency.serializer());
    if (fields < 0 || !dependency.rdd().context().isLocal()) {
      throw new UnsupportedOperationException("the floor takes only SQL rows, in local mode");
    }
    shuffles.put(
        shuffleId, new FloorRows(chunks, dependency.partitioner().numPartitions(), fields));
    return new BaseShuffleHandle<>(shuffleId, dependency);
  }

  @Override
  public <K, V> ShuffleWriter<K, V> getWriter(
      ShuffleHandle handle, long mapId, TaskContext context, ShuffleWriteMetricsReporter metrics) {
    Partitioner partitioner = ((BaseShuffleHandle<?, ?, ?>) handle).dependency().partitioner();
    return new Writer<>(shuffles.get(handle.shuffleId()), partitioner, mapId, metrics);
  }

  @Override
  public <K, C> ShuffleReader<K, C> getReader(
      ShuffleHandle handle,
      int startMap,
      int endMap,
      int startPartition,
      int endPartition,
      TaskContext context,
      ShuffleReadMetricsReporter metrics) {
    if (startMap != 0 || endMap != Integer.MAX_VALUE) {
      throw new UnsupportedOperationException("the floor cannot read a range of maps");
    }
    return () -> shuffles.get(handle.shuffleId()).read(startPartition, endPartition);
  }

  @Override
  public boolean unregisterShuffle(int shuffleId) {
    FloorRows rows = shuffles.remove(shuffleId);
    if (rows != null) {
      rows.release();
    }
    return true;
  }

  @Override
  public void stop() {
    chunks.free();
    super.stop();
  }

  private static final class Writer<K, V> extends ShuffleWriter<K, V> {
    private final FloorRows rows;
    private final Partitioner partitioner;
    private final long mapId;
    private final ShuffleWriteMetricsReporter metrics;
    private final long[] sizes;

    Writer(
        FloorRows rows, Partitioner partitioner, long mapId, ShuffleWriteMetricsReporter metrics) {
      this.rows = rows;
      this.partitioner = partitioner;
      this.mapId = mapId;
      this.metrics = metrics;
      sizes = new long[partitioner.numPartitions()];
    }

    @Override
    public void write(Iterator<Product2<K, V>> records) {
      FloorRows.Lane lane = rows.takeLane();
      long count = 0;
      long bytes = 0;
      for (; records.hasNext(); count++) {
        Product2<K, V> record = records.next();
        UnsafeRow row = (UnsafeRow) record._2();
        int partition = partitioner.getPartition(record._1());
        lane.append(partition, row);
        sizes[partition] += row.getSizeInBytes();
        bytes += row.getSizeInBytes();
      }
      rows.returnLane(lane);
      metrics.incRecordsWritten(count);
      metrics.incBytesWritten(bytes);
    }

    @Override
    public Option<MapStatus> stop(boolean success) {
      if (!success) {
        return Option.empty();
      }
      return Option.apply(
          SparkCompat.mapStatus(SparkEnv.get().blockManager().shuffleServerId(), sizes, mapId, 0));
    }

    @Override
    public long[] getPartitionLengths() {
      return sizes;
    }
  }
}
