package io.humpyard.spark;

import java.util.function.LongConsumer;
import java.util.function.LongUnaryOperator;

/**
 * Owns the Rust client's handle. Its lock is never held while a task waits, and writers and readers
 * keep what they need alive, so the context can stop while tasks run.
 */
final class NativeClient {
  final long runId;
  private long handle;

  private NativeClient(Settings s, String label, long run) {
    handle = Native.connect(s.masters, s.copies, s.tasks, s.memoryBytes, s.timeoutMs, label, run);
    runId = Native.runId(handle);
  }

  static NativeClient start(Settings settings, String label) {
    return new NativeClient(settings, label, 0);
  }

  static NativeClient join(Settings settings, long runId) {
    return new NativeClient(settings, null, runId);
  }

  /** Calls {@code open} with a handle on the shuffle, and returns the handle that it makes. */
  long open(HumpyardShuffleHandle<?, ?, ?> shuffle, LongUnaryOperator open) {
    long borrowed = borrow(shuffle::nativeShuffle);
    try {
      return open.applyAsLong(borrowed);
    } finally {
      Native.free(borrowed);
    }
  }

  void startCommit(int shuffleId) {
    byId(shuffleId, Native::startCommit);
  }

  void remove(int shuffleId) {
    byId(shuffleId, Native::remove);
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

  /** Does nothing after {@link #close}, which has removed every shuffle. */
  private void byId(int shuffleId, LongConsumer action) {
    long shuffle;
    synchronized (this) {
      if (handle == 0) {
        return;
      }
      shuffle = Native.shuffleById(handle, shuffleId);
    }
    try {
      action.accept(shuffle);
    } finally {
      Native.free(shuffle);
    }
  }

  private synchronized long borrow(LongUnaryOperator fromClient) {
    if (handle == 0) {
      throw new HumpyardException("the SparkContext has stopped");
    }
    return fromClient.applyAsLong(handle);
  }
}
