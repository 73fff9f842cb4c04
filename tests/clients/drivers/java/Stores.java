import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Groups records by the first byte of their key, exactly once and with a standby. For each record it writes the
 * count so far, the count in its window, and the name that a table has for the byte.
 * Arguments: bootstrap, application id, source, table, target, folder for state, instance.
 */
public class Stores {
    public static void main(String[] arguments) {
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        var names = builder.table(arguments[3], Consumed.with(text, text), Materialized.as("names"));
        var records = builder.stream(arguments[2], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
            .selectKey((key, value) -> String.valueOf(key[0] & 0xff))
            .repartition(Repartitioned.with(text, Serdes.ByteArray()).withName("by-byte"));
        var groups = records.groupByKey(Grouped.with(text, Serdes.ByteArray()));
        var counts = groups.count(Materialized.as("counts")).toStream().selectKey((key, count) -> "count " + key);
        var windows = groups.windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofHours(1)))
            .count(Materialized.as("windows"))
            .toStream((key, count) -> "window " + key.key() + " " + key.window().start());
        var named = records.leftJoin(names, (value, name) -> String.valueOf(name)).selectKey((key, name) -> "name " + key);
        counts.merge(windows).mapValues(count -> count.toString()).merge(named).to(arguments[4], Produced.with(text, text));

        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[1]);
        settings.put("state.dir", arguments[5]);
        settings.put("group.instance.id", arguments[6]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("num.standby.replicas", 1);
        settings.put("acceptable.recovery.lag", 320_000);
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("repartition.purge.interval.ms", 1000);
        settings.put("session.timeout.ms", 6000);
        settings.put("heartbeat.interval.ms", 1000);
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, previous) -> {
            if (state == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
        });
        streams.start();
    }
}
