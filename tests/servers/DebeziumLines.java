import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.transforms.ExtractNewRecordState;
import java.io.FileReader;
import java.util.*;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.Converter;

/**
 * Runs Debezium by a properties file, and prints each record once for each encoding that it lists:
 * the encoding, the topic, and the key and value in base64, with tabs between.
 */
public class DebeziumLines {
    record Encoding(String name, Converter keys, Converter values, ExtractNewRecordState<SourceRecord> flatten) {}

    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error");
        var settings = new Properties();
        settings.load(new FileReader(args[0]));
        var encodings = new ArrayList<Encoding>();
        for (var name : settings.getProperty("encodings").split(",")) {
            ExtractNewRecordState<SourceRecord> flatten = null;
            if (!under(settings, name + ".flatten.").isEmpty()) {
                flatten = new ExtractNewRecordState<>();
                flatten.configure(under(settings, name + ".flatten."));
            }
            encodings.add(new Encoding(name, converter(settings, name, true), converter(settings, name, false), flatten));
        }
        DebeziumEngine.create(Connect.class)
                .using(settings)
                .notifying(event -> encodings.forEach(each -> print(each, event.value())))
                .using((success, message, error) -> {
                    System.err.println(message);
                    if (error != null) error.printStackTrace();
                    Runtime.getRuntime().halt(1);
                })
                .build()
                .run();
    }

    static void print(Encoding encoding, SourceRecord given) {
        var record = encoding.flatten == null ? given : encoding.flatten.apply(given);
        if (record == null) return;
        var topic = record.topic();
        var key = encoding.keys.fromConnectData(topic, record.keySchema(), record.key());
        var value = encoding.values.fromConnectData(topic, record.valueSchema(), record.value());
        System.out.println(String.join("\t", encoding.name, topic, text(key), text(value)));
    }

    static String text(byte[] data) {
        return data == null ? "-" : Base64.getEncoder().encodeToString(data);
    }

    static Converter converter(Properties settings, String name, boolean keys) throws Exception {
        var own = under(settings, name + ".converter.");
        var converter = (Converter) Class.forName((String) own.remove("class")).getConstructor().newInstance();
        converter.configure(own, keys);
        return converter;
    }

    static Map<String, Object> under(Properties settings, String prefix) {
        var found = new HashMap<String, Object>();
        for (var name : settings.stringPropertyNames()) {
            if (name.startsWith(prefix)) found.put(name.substring(prefix.length()), settings.get(name));
        }
        return found;
    }
}
