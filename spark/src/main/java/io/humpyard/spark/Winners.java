package io.humpyard.spark;

import java.util.Arrays;
import java.util.stream.IntStream;
import org.apache.spark.MapOutputTracker;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.MapOutputTrackerWorker;
import org.apache.spark.ShuffleStatus;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.FetchFailedException;
import org.apache.spark.shuffle.MetadataFetchFailedException;
import org.apache.spark.unsafe.Platform;
import scala.Option;

/**
 * One snapshot of the map attempts that Spark chose for a read. Each attempt's receipt travels in
 * the location of its {@link MapStatus}, so Spark alone picks winners and no task calls the master.
 */
final class Winners {
  /** Spark clears an executor's statuses whenever any map stage ends, so a look can miss. */
  private static final int LOOKS = 10;

  private final int shuffleId;
  private final int startPartition;
  private final int endPartition;

  /** Dropped when the reader opens. */
  private MapStatus[] statuses;

  private Winners(int shuffleId, int startPartition, int endPartition, MapStatus[] statuses) {
    this.shuffleId = shuffleId;
    this.startPartition = startPartition;
    this.endPartition = endPartition;
    this.statuses = statuses;
  }

  static Winners of(int shuffleId, int startMap, int endMap, int startPartition, int endPartition) {
    MapOutputTracker tracker = SparkEnv.get().mapOutputTracker();
    for (int look = 0; look < LOOKS; look++) {
      // With no partitions it loads and checks the statuses without making objects for each block.
      tracker.getMapSizesByExecutorId(shuffleId, startMap, endMap, startPartition, startPartition);
      MapStatus[] all = cachedStatuses(tracker, shuffleId);
      if (all != null) {
        MapStatus[] chosen = Arrays.copyOfRange(all, startMap, Math.min(endMap, all.length));
        if (!Arrays.asList(chosen).contains(null)) {
          return new Winners(shuffleId, startPartition, endPartition, chosen);
        }
      }
    }
    throw rethrow(
        new MetadataFetchFailedException(
            shuffleId, startPartition, "Missing map output for shuffle " + shuffleId));
  }

  private static MapStatus[] cachedStatuses(MapOutputTracker tracker, int shuffleId) {
    if (tracker instanceof MapOutputTrackerMaster) {
      Option<ShuffleStatus> status =
          ((MapOutputTrackerMaster) tracker).shuffleStatuses().get(shuffleId);
      return status.isDefined() ? status.get().mapStatuses() : null;
    }
    Option<MapStatus[]> statuses = ((MapOutputTrackerWorker) tracker).mapStatuses().get(shuffleId);
    return statuses.isDefined() ? statuses.get() : null;
  }

  /** Spark's sizes are rounded, but zero is exact, and so says which streams must exist. */
  long openReader(long shuffle, Runnable checkKilled) {
    StringBuilder receipts = new StringBuilder();
    IntStream.Builder filled = IntStream.builder();
    for (MapStatus status : statuses) {
      boolean any = false;
      for (int partition = startPartition; partition < endPartition; partition++) {
        if (status.getSizeForBlock(partition) != 0) {
          filled.add(partition);
          any = true;
        }
      }
      if (any) {
        filled.add(-1);
        Locations.appendReceipt(status.location(), receipts);
      }
    }
    statuses = null;
    return Native.openReader(
        shuffle,
        startPartition,
        endPartition,
        receipts.toString(),
        filled.build().toArray(),
        checkKilled);
  }

  /**
   * Makes Spark run the lost maps again. The failure names no location, for which Spark would drop
   * every map of every shuffle.
   */
  RuntimeException fetchFailed(HumpyardException.DataLost cause, String loss, TaskContext context) {
    LossEndpoint.report(shuffleId, loss, context);
    return rethrow(
        new FetchFailedException(
            null, shuffleId, -1, -1, startPartition, cause.getMessage(), cause));
  }

  /** Spark's fetch failures are checked exceptions that its own interfaces do not declare. */
  private static RuntimeException rethrow(Exception checked) {
    Platform.throwException(checked);
    throw new AssertionError(checked);
  }
}
