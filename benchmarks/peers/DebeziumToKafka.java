import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends sbtest's changes to one topic, with Debezium's and the producer's defaults. */
public class DebeziumToKafka {
    /** The arguments are MySQL's port, the broker's address and the topic. */
    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error");
        var settings = new Properties();
        settings.put("name", "peer");
        settings.put("connector.class", "io.debezium.connector.mysql.MySqlConnector");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.put("schema.history.internal", "io.debezium.relational.history.MemorySchemaHistory");
        settings.put("database.hostname", "127.0.0.1");
        settings.put("database.port", args[0]);
        settings.put("database.user", "root");
        settings.put("database.password", "");
        settings.put("database.ssl.mode", "disabled");
        settings.put("database.server.id", "5500");
        settings.put("database.include.list", "sbtest");
        settings.put("topic.prefix", "main");
        settings.put("snapshot.mode", "no_data");
        var text = new StringSerializer();
        var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", args[1]), text, text);
        DebeziumEngine.create(Json.class)
                .using(settings)
                .notifying(event -> producer.send(new ProducerRecord<>(args[2], event.key(), event.value())))
                .build()
                .run();
    }
}
