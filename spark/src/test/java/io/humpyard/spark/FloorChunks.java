package io.humpyard.spark;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.List;
import org.apache.spark.unsafe.Platform;

/** The floor's off-heap memory. Chunks are reused, so only a warm-up pays for page faults. */
final class FloorChunks {
  /** A chunk's address is a multiple of its size. */
  static final int CHUNK_BYTES = 64 << 10;

  private static final long SLAB_BYTES = 64 << 20;
  private static final long LIMIT_BYTES = 8L << 30;

  private final List<Long> slabs = new ArrayList<>();
  private final Deque<Long> unused = new ArrayDeque<>();

  synchronized long take() {
    if (unused.isEmpty()) {
      addSlab();
    }
    return unused.pop();
  }

  synchronized void giveBack(Collection<Long> chunks) {
    chunks.forEach(unused::push);
  }

  synchronized void free() {
    slabs.forEach(Platform::freeMemory);
    slabs.clear();
    unused.clear();
  }

  private void addSlab() {
    if (slabs.size() * SLAB_BYTES >= LIMIT_BYTES) {
      throw new IllegalStateException("the floor holds at most " + (LIMIT_BYTES >> 30) + " GiB");
    }
    long slab = Platform.allocateMemory(SLAB_BYTES + CHUNK_BYTES);
    slabs.add(slab);
    long first = (slab + CHUNK_BYTES - 1) & -CHUNK_BYTES;
    // The next run fills its chunks to other lengths, and must find every page there.
    Platform.setMemory(first, (byte) 0, SLAB_BYTES);
    for (long chunk = first; chunk < first + SLAB_BYTES; chunk += CHUNK_BYTES) {
      unused.add(chunk);
    }
  }
}
