package io.humpyard.spark;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.spark.executor.TaskMetrics;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.scheduler.TaskInfo;

/** Records the tasks that end, so that a test can prove what Spark did. */
public final class History extends SparkListener {
  private static final ArrayNode TASKS = JsonNodeFactory.instance.arrayNode();

  /** The tasks since the last call, as JSON. */
  public static String take() {
    synchronized (TASKS) {
      String json = TASKS.toString();
      TASKS.removeAll();
      return json;
    }
  }

  @Override
  public void onTaskEnd(SparkListenerTaskEnd event) {
    TaskInfo info = event.taskInfo();
    TaskMetrics metrics = event.taskMetrics() == null ? TaskMetrics.empty() : event.taskMetrics();
    synchronized (TASKS) {
      ObjectNode task = TASKS.addObject();
      task.put("id", info.taskId())
          .put("is_map", event.taskType().equals("ShuffleMapTask"))
          .put("stage", event.stageId())
          .put("stage_attempt", event.stageAttemptId())
          .put("partition", info.partitionId())
          .put("outcome", event.reason().getClass().getSimpleName().replace("$", ""))
          .put("speculative", info.speculative())
          .put("locality", info.taskLocality().toString())
          .put("executor", info.executorId())
          .put("finished_ms", info.finishTime())
          .put("spilled", metrics.diskBytesSpilled())
          .put("written", metrics.shuffleWriteMetrics().bytesWritten())
          .put("write_ns", metrics.shuffleWriteMetrics().writeTime())
          .put("fetch_wait_ms", metrics.shuffleReadMetrics().fetchWaitTime())
          .put("read", metrics.shuffleReadMetrics().totalBytesRead());
    }
  }
}
