import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Base64;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.Driver;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Runs each line of stdin, in base 64, through Hive's own compiler, metastore and SerDes. */
public class MiniHive {
  public static void main(String[] args) throws Exception {
    HiveConf conf = new HiveConf();
    SessionState.start(conf);
    var statements = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = statements.readLine()) != null; ) {
      Driver driver = new Driver(conf);
      var answer = driver.run(new String(Base64.getDecoder().decode(line), "UTF-8"));
      var rows = new ArrayList<String>();
      var fault = answer.getResponseCode() == 0 ? "" : answer.getErrorMessage();
      try {
        while (answer.getResponseCode() == 0 && driver.getResults(rows)) {
          var types = driver.getSchema().getFieldSchemas().stream().map(each -> each.getType());
          System.out.println("types " + String.join(" ", types.toList()));
          for (String row : rows) {
            System.out.println("row " + Base64.getEncoder().encodeToString(row.getBytes("UTF-8")));
          }
          rows.clear();
        }
      } catch (IOException error) {
        // HiveServer2 too fails only the statement whose rows cannot be read.
        fault = error.getMessage();
      }
      System.out.println("end " + fault);
      driver.close();
      driver.destroy();
    }
  }
}
