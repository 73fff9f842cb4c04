import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** Load from the Java client. One JVM takes every command, so its code stays compiled. See __init__.py. */
public class Load {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Duration POLL = Duration.ofMillis(100);
    static final byte[] TEXT = text();

    final JsonNode job;
    final String topic;

    Load(JsonNode job) {
        this.job = job;
        this.topic = job.get("topic").asText();
    }

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            Load load = new Load(JSON.readTree(line));
            try {
                Object reply = switch (load.job.get("do").asText()) {
                    case "write" -> load.write();
                    case "read" -> load.read();
                    case "follow" -> load.follow();
                    default -> load.await();
                };
                System.out.println(JSON.writeValueAsString(Map.of("reply", reply)));
            } catch (Exception error) {
                System.out.println(JSON.writeValueAsString(Map.of("error", error.toString())));
            }
        }
    }

    double write() throws Exception {
        int clients = number("clients"), each = number("records") / clients;
        var producers = IntStream.range(0, clients).mapToObj(this::producer).toList();
        producers.forEach(producer -> producer.partitionsFor(topic));
        double seconds = timed(clients, index -> send(producers.get(index), index * each, each, 0));
        producers.forEach(Producer::close);
        return seconds;
    }

    double read() throws Exception {
        int clients = number("clients");
        var consumers = IntStream.range(0, clients).mapToObj(index -> consumer(index, clients)).toList();
        var ends = consumers.stream().map(consumer -> consumer.endOffsets(consumer.assignment())).toList();
        double seconds = timed(clients, index -> {
            var consumer = consumers.get(index);
            consumer.assignment().forEach(partition -> consumer.seek(partition, 0));
            long offsets = ends.get(index).values().stream().mapToLong(Long::longValue).sum();
            long left = clients == 1 ? number("records") : offsets; // transaction markers take offsets too
            if (job.has("to_end")) {
                var unread = new HashMap<>(ends.get(index));
                while (!unread.isEmpty()) {
                    consumer.poll(Duration.ofMillis(10));
                    unread.entrySet().removeIf(end -> consumer.position(end.getKey()) >= end.getValue());
                }
            } else while (left > 0) left -= consumer.poll(POLL).count();
        });
        consumers.forEach(consumer -> consumer.close());
        return seconds;
    }

    /** Writes at a steady rate while each consumer reads the whole tail. Returns each delay, in seconds. */
    List<Double> follow() throws Exception {
        int clients = number("clients"), records = number("records");
        var consumers = IntStream.range(0, clients).mapToObj(index -> consumer(0, 1)).toList();
        for (var consumer : consumers) {
            consumer.endOffsets(consumer.assignment()).forEach(consumer::seek);
            consumer.poll(POLL);
        }
        var delays = new ArrayList<Double>();
        try (var producer = producer(0)) {
            producer.partitionsFor(topic);
            timed(clients + 1, index -> {
                if (index == clients) send(producer, 0, records, 1_000_000_000L / number("rate"));
                for (int seen = 0; index < clients && seen < records; ) {
                    var polled = consumers.get(index).poll(POLL);
                    long now = System.nanoTime();
                    seen += polled.count();
                    if (index == 0) polled.forEach(one -> delays.add((now - ByteBuffer.wrap(one.value()).getLong()) / 1e9));
                }
            });
        }
        consumers.forEach(consumer -> consumer.close());
        return delays;
    }

    int await() {
        try (var consumer = consumer(0, 1)) {
            consumer.seekToEnd(consumer.assignment());
            return consumer.poll(Duration.ofSeconds(number("seconds"))).count();
        }
    }

    void send(Producer<byte[], byte[]> producer, int first, int count, long nanosApart) {
        int size = number("size"), perTransaction = job.path("per_transaction").asInt();
        int keys = job.path("keys").asInt();
        var draw = new Random(first);
        boolean keyed = job.get("keyed").asBoolean();
        var failure = new AtomicReference<Exception>();
        Callback note = (metadata, error) -> failure.compareAndSet(null, error);
        long began = System.nanoTime();
        for (int index = 0; index < count; index++) {
            if (perTransaction > 0 && index % perTransaction == 0) producer.beginTransaction();
            if (nanosApart > 0) LockSupport.parkNanos(began + index * nanosApart - System.nanoTime());
            int from = (int) ((first + index) * 7919L % (TEXT.length - size));
            byte[] value = Arrays.copyOfRange(TEXT, from, from + size);
            if (nanosApart > 0) ByteBuffer.wrap(value).putLong(System.nanoTime());
            long number = keys > 0 ? draw.nextInt(keys) : first + index;
            byte[] key = keyed ? ByteBuffer.allocate(8).putLong(number).array() : null;
            producer.send(new ProducerRecord<>(topic, key, value), note);
            if (perTransaction > 0 && ((index + 1) % perTransaction == 0 || index + 1 == count)) producer.commitTransaction();
        }
        producer.flush();
        if (failure.get() != null) throw new IllegalStateException(failure.get());
    }

    Producer<byte[], byte[]> producer(int index) {
        var settings = settings();
        if (job.has("per_transaction")) settings.put("transactional.id", topic + index);
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        if (job.has("per_transaction")) producer.initTransactions();
        return producer;
    }

    /** One that has its share of the partitions, in a run as a group's default assignor gives them. */
    Consumer<byte[], byte[]> consumer(int index, int of) {
        var consumer = new KafkaConsumer<>(settings(), new ByteArrayDeserializer(), new ByteArrayDeserializer());
        int count = consumer.partitionsFor(topic).size();
        var share = IntStream.range(index * count / of, (index + 1) * count / of);
        consumer.assign(share.mapToObj(partition -> new TopicPartition(topic, partition)).toList());
        return consumer;
    }

    Map<String, Object> settings() {
        var settings = new HashMap<String, Object>(Map.of("enable.metrics.push", false, "metric.reporters", ""));
        job.get("settings").fields().forEachRemaining(each -> settings.put(each.getKey(), each.getValue().asText()));
        return settings;
    }

    int number(String name) {
        return job.get(name).asInt();
    }

    static double timed(int threads, IntConsumer work) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(threads);
        long began = System.nanoTime();
        try {
            var running = IntStream.range(0, threads).mapToObj(index -> pool.submit(() -> work.accept(index))).toList();
            for (var each : running) each.get();
        } finally {
            pool.shutdownNow();
        }
        return (System.nanoTime() - began) / 1e9;
    }

    /** Random words from a small vocabulary, which compress about as JSON does. */
    static byte[] text() {
        var random = new Random(1);
        var words = IntStream.range(0, 200).mapToObj(index -> Long.toString(random.nextLong() >>> 24, 36)).toList();
        var text = new StringBuilder();
        while (text.length() < 1 << 20) text.append(words.get(random.nextInt(words.size()))).append(' ');
        return text.toString().getBytes();
    }
}
