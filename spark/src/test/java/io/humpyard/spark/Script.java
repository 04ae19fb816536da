package io.humpyard.spark;

import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.MetadataFetchFailedException;
import org.apache.spark.sql.api.java.UDF2;

/**
 * A SQL function that returns its task's id. When {@code now} is true it first obeys the file
 * PARTITION-STAGEATTEMPT-ATTEMPT in {@code folder}, if there is one, and leaves proof of that.
 */
public final class Script implements UDF2<String, Boolean, Long> {
  private static final long serialVersionUID = 1L;

  @Override
  public Long call(String folder, Boolean now) throws Exception {
    TaskContext task = TaskContext.get();
    if (now) {
      String name =
          task.partitionId() + "-" + task.stageAttemptNumber() + "-" + task.attemptNumber();
      Path file = Paths.get(folder, name);
      if (Files.exists(file)) {
        String[] order = Files.readAllLines(file).get(0).split(" ");
        Files.write(Paths.get(folder, name + ".reached"), new byte[0]);
        obey(order, file, task);
      }
    }
    return task.taskAttemptId();
  }

  private static void obey(String[] order, Path file, TaskContext task) throws Exception {
    while (order[0].startsWith("hold") && Files.exists(file)) {
      task.killTaskIfInterrupted();
      Thread.sleep(20);
    }
    if (order[0].equals("fail")) {
      throw new IllegalStateException("the script fails this attempt");
    }
    if (order[0].equals("hold-and-fail-fetch")) {
      throw new MetadataFetchFailedException(Integer.parseInt(order[1]), 0, "by the script");
    }
  }
}
