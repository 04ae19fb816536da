package io.humpyard.spark;

import static io.humpyard.spark.FloorChunks.CHUNK_BYTES;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.NoSuchElementException;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.unsafe.Platform;
import scala.Product2;
import scala.Tuple2;
import scala.collection.AbstractIterator;
import scala.collection.Iterator;

/**
 * One shuffle of the floor. A map appends where an earlier map stopped, so nothing is paid for each
 * pair of map and partition.
 *
 * <p>A partition is a chain of chunks in each lane. A row follows its length. A length of {@code
 * LINK} is followed by the address at which the chain goes on.
 */
final class FloorRows {
  private static final int LENGTH_BYTES = 4;
  private static final int LINK = -1;
  private static final int LINK_BYTES = LENGTH_BYTES + 8;

  /** A page and a cache line. Chains start this far apart, so their ends use other cache sets. */
  private static final long STAGGER_BYTES = 4096 + 64;

  private static final int MAX_START = CHUNK_BYTES * 3 / 4;
  private static final int MAX_ROW_BYTES = CHUNK_BYTES - MAX_START - LENGTH_BYTES - LINK_BYTES;

  private final FloorChunks chunks;
  private final int partitions;
  private final int fields;
  private final Deque<Lane> idle = new ArrayDeque<>();

  FloorRows(FloorChunks chunks, int partitions, int fields) {
    this.chunks = chunks;
    this.partitions = partitions;
    this.fields = fields;
  }

  synchronized Lane takeLane() {
    return idle.isEmpty() ? new Lane() : idle.pop();
  }

  synchronized void returnLane(Lane lane) {
    idle.push(lane);
  }

  /** Every lane is idle by now, because the map stage has ended. */
  @SuppressWarnings("unchecked")
  synchronized <K, C> Iterator<Product2<K, C>> read(int startPartition, int endPartition) {
    Iterator<?> rows = new Reader(idle.toArray(new Lane[0]), startPartition, endPartition);
    return (Iterator<Product2<K, C>>) rows;
  }

  synchronized void release() {
    idle.forEach(lane -> chunks.giveBack(lane.taken));
    idle.clear();
  }

  /** A chain for each partition, which one map at a time appends to. */
  final class Lane {
    private final long[] starts = new long[partitions];
    private final long[] ends = new long[partitions];
    private final List<Long> taken = new ArrayList<>();

    void append(int partition, UnsafeRow row) {
      int length = row.getSizeInBytes();
      long end = ends[partition];
      if (end == 0
          || (end & (CHUNK_BYTES - 1)) + LENGTH_BYTES + length > CHUNK_BYTES - LINK_BYTES) {
        end = extend(partition, length);
      }
      Platform.putInt(null, end, length);
      Platform.copyMemory(
          row.getBaseObject(), row.getBaseOffset(), null, end + LENGTH_BYTES, length);
      ends[partition] = end + LENGTH_BYTES + length;
    }

    private long extend(int partition, int length) {
      if (length > MAX_ROW_BYTES) {
        throw new UnsupportedOperationException("the floor takes no row of " + length + " bytes");
      }
      long chunk = chunks.take();
      taken.add(chunk);
      if (ends[partition] == 0) {
        starts[partition] = chunk + partition * STAGGER_BYTES % MAX_START;
        return starts[partition];
      }
      Platform.putInt(null, ends[partition], LINK);
      Platform.putLong(null, ends[partition] + LENGTH_BYTES, chunk);
      return chunk;
    }
  }

  private final class Reader extends AbstractIterator<Product2<Object, Object>> {
    private final UnsafeRow row = new UnsafeRow(fields);
    private final Tuple2<Object, Object> pair = new Tuple2<>(0, row);
    private final Lane[] lanes;
    private final int endChain;
    private int chain;
    private long position;
    private long end;

    Reader(Lane[] lanes, int startPartition, int endPartition) {
      this.lanes = lanes;
      chain = startPartition * lanes.length;
      endChain = endPartition * lanes.length;
    }

    @Override
    public boolean hasNext() {
      return position != end || nextChain();
    }

    private boolean nextChain() {
      for (; position == end && chain < endChain; chain++) {
        Lane lane = lanes[chain % lanes.length];
        position = lane.starts[chain / lanes.length];
        end = lane.ends[chain / lanes.length];
      }
      return position != end;
    }

    @Override
    public Product2<Object, Object> next() {
      if (!hasNext()) {
        throw new NoSuchElementException();
      }
      int length = Platform.getInt(null, position);
      if (length == LINK) {
        position = Platform.getLong(null, position + LENGTH_BYTES);
        length = Platform.getInt(null, position);
      }
      row.pointTo(null, position + LENGTH_BYTES, length);
      position += LENGTH_BYTES + length;
      return pair;
    }
  }
}
