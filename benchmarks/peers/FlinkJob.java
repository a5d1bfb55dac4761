import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/**
 * Runs the statements of FILE, of which the last is a job, in an embedded Flink with the settings
 * KEY=VALUE. Ends with its input: if that names a folder, then with a savepoint there.
 */
public class FlinkJob {
    public static void main(String[] args) {
        try {
            run(args);
            Runtime.getRuntime().halt(0);
        } catch (Throwable error) {
            fail(error);
        }
    }

    static void run(String[] args) throws Exception {
        var settings = new HashMap<String, String>();
        for (int i = 1; i < args.length; i++) {
            var pair = args[i].split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        var tables = TableEnvironment.create(Configuration.fromMap(settings));
        TableResult last = null;
        for (var statement : Files.readString(Path.of(args[0])).split("\n\n")) {
            last = tables.executeSql(statement);
        }
        var job = last.getJobClient().orElseThrow();
        // A failed job would leave the JVM running.
        job.getJobExecutionResult().exceptionally(error -> fail(error));
        var folder = new String(System.in.readAllBytes());
        if (!folder.isEmpty()) {
            job.stopWithSavepoint(false, folder, SavepointFormatType.CANONICAL).get();
        }
    }

    static <T> T fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
        return null;
    }
}
