import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Runs a name node and one data node on loopback. The arguments are a folder and a port. */
public final class MiniHdfs {
  public static void main(String[] arguments) throws Exception {
    Configuration settings = new HdfsConfiguration();
    // The client's user need not be the one that runs the cluster.
    settings.setBoolean("dfs.permissions.enabled", false);
    new MiniDFSCluster.Builder(settings, new File(arguments[0]))
        .nameNodePort(Integer.parseInt(arguments[1]))
        .numDataNodes(1)
        .build()
        .waitActive();
    System.out.println("HDFS is ready");
    Thread.currentThread().join();
  }
}
