import io.kroxylicious.proxy.KafkaProxy;
import io.kroxylicious.proxy.config.ConfigParser;
import io.kroxylicious.proxy.internal.config.Features;

/** Runs Kroxylicious with the config in its argument. Maven Central has its runtime, and not its command. */
public class Peer {
    public static void main(String[] arguments) {
        var parser = new ConfigParser();
        new KafkaProxy(parser, parser.parseConfiguration(arguments[0]), Features.defaultFeatures()).startup().block();
    }
}
