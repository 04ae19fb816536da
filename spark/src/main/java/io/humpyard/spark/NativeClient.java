package io.humpyard.spark;

import java.util.function.LongConsumer;
import java.util.function.LongFunction;
import java.util.function.LongUnaryOperator;

/**
 * Owns the Rust client's handle. Its lock is never held while a task waits, and writers and readers
 * keep what they need alive, so the context can stop while tasks run.
 */
final class NativeClient {
  final long runId;
  final String credentials;
  private long handle;

  private NativeClient(Settings s, String label, long run, String given) {
    handle =
        Native.connect(
            s.masters,
            given,
            s.storage,
            s.hadoop,
            s.copies,
            s.tag,
            s.tasks,
            s.memoryBytes,
            s.timeoutMs,
            label,
            run);
    runId = Native.runId(handle);
    credentials = Native.credentials(handle);
  }

  static NativeClient start(Settings settings, String label) {
    return new NativeClient(settings, label, 0, settings.credentials);
  }

  static NativeClient join(Settings settings, HumpyardShuffleHandle<?, ?, ?> shuffle) {
    return new NativeClient(settings, null, shuffle.runId, shuffle.credentials);
  }

  /** Calls {@code open} with a handle on the shuffle, and returns the handle that it makes. */
  long open(HumpyardShuffleHandle<?, ?, ?> shuffle, LongUnaryOperator open) {
    long opened = with(shuffle::nativeShuffle, open::applyAsLong, 0L);
    if (opened == 0) {
      throw new HumpyardException("the SparkContext has stopped");
    }
    return opened;
  }

  void checkLimits(HumpyardShuffleHandle<?, ?, ?> shuffle) {
    byId(shuffle.shuffleId(), shuffle.nativePartitions(), checked -> {});
  }

  String declaredLoss() {
    return with(Native::losses, Native::declaredLoss, "");
  }

  boolean[] areLost(String loss, String receipts, boolean search) {
    return with(Native::losses, l -> Native.areLost(l, loss, receipts, search), new boolean[0]);
  }

  synchronized long memoryUsed() {
    return handle == 0 ? 0 : Native.memoryUsed(handle);
  }

  void startCommit(int shuffleId) {
    byId(shuffleId, 1, Native::startCommit);
  }

  void remove(int shuffleId) {
    byId(shuffleId, 1, Native::remove);
  }

  synchronized void forget(int shuffleId) {
    if (handle != 0) {
      Native.forget(handle, shuffleId);
    }
  }

  synchronized void close() {
    long closing = handle;
    handle = 0;
    if (closing != 0) {
      try {
        Native.close(closing);
      } finally {
        Native.free(closing);
      }
    }
  }

  private void byId(int shuffleId, int partitions, LongConsumer action) {
    LongFunction<Void> use =
        shuffle -> {
          action.accept(shuffle);
          return null;
        };
    with(client -> Native.shuffleById(client, shuffleId, partitions), use, null);
  }

  /** Uses a new handle. After {@link #close}, which removes every shuffle, it does nothing. */
  private <T> T with(LongUnaryOperator fromClient, LongFunction<T> use, T whenClosed) {
    long borrowed;
    synchronized (this) {
      if (handle == 0) {
        return whenClosed;
      }
      borrowed = fromClient.applyAsLong(handle);
    }
    try {
      return use.apply(borrowed);
    } finally {
      Native.free(borrowed);
    }
  }
}
