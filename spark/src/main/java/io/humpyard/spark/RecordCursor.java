package io.humpyard.spark;

import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.util.TaskCompletionListener;

/**
 * Steps through a native reader's records, and keeps the task's read metrics. The reader is opened
 * for the first record, and freed after the last or when the task ends.
 */
final class RecordCursor {
  private static final int PREFIX_BYTES = 4;
  private static final byte[] NO_BYTES = {};

  private final NativeClient client;
  private final HumpyardShuffleHandle<?, ?, ?> shuffle;
  private final Winners winners;
  private final TaskContext context;
  private final ShuffleReadMetricsReporter metrics;
  private final Runnable checkKilled;
  private long[] progress = new long[4];
  private long handle;
  private boolean complete;
  private boolean closed;

  /** Batches alternate between two arrays, so that the last record outlives {@link #hasNext}. */
  private byte[] previous = NO_BYTES;

  private byte[] batch = NO_BYTES;
  private int batchEnd;
  private int recordStart;
  private int recordEnd;
  private long unreportedPairs;

  RecordCursor(
      NativeClient client,
      HumpyardShuffleHandle<?, ?, ?> shuffle,
      Winners winners,
      TaskContext context,
      ShuffleReadMetricsReporter metrics) {
    this.client = client;
    this.shuffle = shuffle;
    this.winners = winners;
    this.context = context;
    this.metrics = metrics;
    checkKilled = context::killTaskIfInterrupted;
    context.addTaskCompletionListener((TaskCompletionListener) ended -> close());
  }

  /** What consumes the records may be slow, so a kill is noticed between any two. */
  boolean hasNext() {
    context.killTaskIfInterrupted();
    return hasNextInBatch() || nextBatch();
  }

  boolean hasNextInBatch() {
    return recordEnd < batchEnd;
  }

  /** Moves to the next record. The native side has checked that a batch is whole records. */
  void advance() {
    recordStart = recordEnd + PREFIX_BYTES;
    recordEnd = recordStart + Platform.getInt(batch, Platform.BYTE_ARRAY_OFFSET + (long) recordEnd);
  }

  byte[] array() {
    return batch;
  }

  int start() {
    return recordStart;
  }

  int end() {
    return recordEnd;
  }

  /** Counts one pair as read by Spark. */
  void countPair() {
    unreportedPairs++;
  }

  /** Synchronized because PySpark reads on a thread of its own, which can outlive the task. */
  private synchronized boolean nextBatch() {
    if (complete) {
      return false;
    }
    if (closed) {
      throw new HumpyardException(
          "shuffle " + shuffle.shuffleId() + " was read after its task ended");
    }
    long[] now = new long[progress.length];
    byte[] filled;
    try {
      if (handle == 0) {
        handle = client.open(shuffle, s -> winners.openReader(s, checkKilled));
      }
      filled = Native.nextBatch(handle, previous, now, checkKilled);
    } catch (HumpyardException.DataLost lost) {
      throw winners.fetchFailed(lost, handle == 0 ? "" : Native.readerLoss(handle), context);
    }
    previous = batch;
    batch = filled;
    batchEnd = (int) now[0];
    recordEnd = 0;
    metrics.incRemoteBytesRead(now[1] - progress[1]);
    metrics.incRemoteBlocksFetched(now[2] - progress[2]);
    metrics.incFetchWaitTime(now[3] - progress[3]);
    progress = now;
    reportPairs();
    complete = batchEnd == 0;
    if (complete) {
      // The task keeps every cursor until it ends, and may open one for each row of a product.
      previous = batch = NO_BYTES;
      close();
    }
    return !complete;
  }

  private void reportPairs() {
    metrics.incRecordsRead(unreportedPairs);
    unreportedPairs = 0;
  }

  private synchronized void close() {
    if (closed) {
      return;
    }
    closed = true;
    if (handle != 0) {
      Native.free(handle);
    }
    reportPairs();
    context.taskMetrics().mergeShuffleReadMetrics();
  }
}
