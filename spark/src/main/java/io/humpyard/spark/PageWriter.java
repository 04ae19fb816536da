package io.humpyard.spark;

import org.apache.spark.TaskContext;
import org.apache.spark.unsafe.Platform;

/** Copies records into the native writer's current page. Only its task's thread may use it. */
final class PageWriter implements AutoCloseable {
  /** A record follows its partition and its length. */
  private static final int HEAD_BYTES = 8;

  private final Runnable checkKilled;
  private final long[] page = new long[2];
  private long handle;
  private long position;
  private long end;
  private long nativeNanos;

  PageWriter(NativeClient client, HumpyardShuffleHandle<?, ?, ?> shuffle, TaskContext context) {
    checkKilled = context::killTaskIfInterrupted;
    handle = client.open(shuffle, s -> Native.openWriter(s, context.partitionId(), checkKilled));
  }

  /** The record is {@code length} bytes at a {@link Platform} address. */
  void write(int partition, Object base, long offset, int length) {
    if (end - position - HEAD_BYTES < length) {
      submit(length);
      if (end - position - HEAD_BYTES < length) {
        writeLarge(partition, base, offset, length);
        return;
      }
    }
    Platform.putLong(null, position, (long) length << 32 | partition & 0xffffffffL);
    Platform.copyMemory(base, offset, null, position + HEAD_BYTES, length);
    position += HEAD_BYTES + length;
  }

  private void submit(int nextRecord) {
    checkKilled.run();
    long started = System.nanoTime();
    Native.submit(handle, leavePage(), nextRecord, page, checkKilled);
    position = page[0];
    end = page[1];
    nativeNanos += System.nanoTime() - started;
  }

  /** Any native call may free the page, so it is forgotten first. Returns the bytes put in it. */
  private int leavePage() {
    int length = (int) (position - page[0]);
    position = end = page[0] = 0;
    return length;
  }

  private void writeLarge(int partition, Object base, long offset, int length) {
    long started = System.nanoTime();
    byte[] bytes;
    int start = 0;
    if (base instanceof byte[]) {
      bytes = (byte[]) base;
      start = (int) (offset - Platform.BYTE_ARRAY_OFFSET);
    } else {
      bytes = new byte[length];
      Platform.copyMemory(base, offset, bytes, Platform.BYTE_ARRAY_OFFSET, length);
    }
    leavePage();
    Native.writeLarge(handle, partition, bytes, start, length, checkKilled);
    nativeNanos += System.nanoTime() - started;
  }

  /** Returns the receipt once every copy holds every record. */
  String finish(long[] sizes, long[] checksum) {
    submit(0);
    long started = System.nanoTime();
    leavePage();
    String receipt = Native.finish(handle, sizes, checksum, checkKilled);
    nativeNanos += System.nanoTime() - started;
    return receipt;
  }

  /** The time spent on encoding, sending and waiting for workers. */
  long nativeNanos() {
    return nativeNanos;
  }

  @Override
  public void close() {
    leavePage();
    if (handle != 0) {
      Native.free(handle);
      handle = 0;
    }
  }
}
