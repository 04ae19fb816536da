package io.humpyard.spark;

import org.apache.spark.Aggregator;
import org.apache.spark.InterruptibleIterator;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.util.collection.ExternalSorter;
import scala.Option;
import scala.Product2;
import scala.collection.Iterator;

/** One reduce task's input, combined and sorted if its dependency asks for that. */
final class HumpyardShuffleReader<K, V, C> implements ShuffleReader<K, C> {
  private final HumpyardShuffleHandle<K, V, C> shuffle;
  private final TaskContext context;
  private final RecordCursor cursor;

  HumpyardShuffleReader(
      NativeClient client,
      HumpyardShuffleHandle<K, V, C> shuffle,
      Winners winners,
      TaskContext context,
      ShuffleReadMetricsReporter metrics) {
    this.shuffle = shuffle;
    this.context = context;
    cursor = new RecordCursor(client, shuffle, winners, context, metrics);
  }

  @Override
  public Iterator<Product2<K, C>> read() {
    if (shuffle.rowFields >= 0) {
      return pairs(new RowIterator(cursor, shuffle.rowFields));
    }
    ShuffleDependency<K, V, C> dependency = shuffle.dependency();
    Iterator<?> records = new ObjectIterator(cursor, dependency.serializer());
    if (dependency.aggregator().isDefined()) {
      Aggregator<K, V, C> aggregator = dependency.aggregator().get();
      records =
          dependency.mapSideCombine()
              ? aggregator.combineCombinersByKey(
                  HumpyardShuffleReader.<K, C>pairs(records), context)
              : aggregator.combineValuesByKey(HumpyardShuffleReader.<K, V>pairs(records), context);
    }
    if (dependency.keyOrdering().isDefined()) {
      ExternalSorter<K, C, C> sorter =
          SparkCompat.sorter(
              context, Option.empty(), dependency.keyOrdering(), dependency.serializer());
      records = sorter.insertAllAndUpdateMetrics(pairs(records));
    }
    return new InterruptibleIterator<>(context, pairs(records));
  }

  @SuppressWarnings("unchecked")
  private static <A, B> Iterator<Product2<A, B>> pairs(Iterator<?> records) {
    return (Iterator<Product2<A, B>>) records;
  }
}
