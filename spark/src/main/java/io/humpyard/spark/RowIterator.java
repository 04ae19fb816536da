package io.humpyard.spark;

import java.util.NoSuchElementException;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.unsafe.Platform;
import scala.Product2;
import scala.Tuple2;
import scala.collection.AbstractIterator;

/** Points one row at each record in turn, as Spark SQL's own deserializer does. */
final class RowIterator extends AbstractIterator<Product2<Object, Object>> {
  private final RecordCursor cursor;
  private final UnsafeRow row;
  private final Tuple2<Object, Object> pair;

  RowIterator(RecordCursor cursor, int fields) {
    this.cursor = cursor;
    row = new UnsafeRow(fields);
    pair = new Tuple2<>(0, row);
  }

  @Override
  public boolean hasNext() {
    return cursor.hasNext();
  }

  @Override
  public Product2<Object, Object> next() {
    if (!cursor.hasNextInBatch() && !cursor.hasNext()) {
      throw new NoSuchElementException();
    }
    cursor.advance();
    cursor.countPair();
    row.pointTo(
        cursor.array(),
        Platform.BYTE_ARRAY_OFFSET + (long) cursor.start(),
        cursor.end() - cursor.start());
    return pair;
  }
}
