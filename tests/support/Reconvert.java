import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/** Reads each line as Kafka Connect does, checks it against its schema, and writes it as Connect does. */
public class Reconvert {
    public static void main(String[] arguments) {
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", true), false);
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().forEach(line -> {
            SchemaAndValue read = converter.toConnectData("readings", line.getBytes(StandardCharsets.UTF_8));
            ((Struct) read.value()).validate();
            byte[] written = converter.fromConnectData("readings", read.schema(), read.value());
            System.out.println(new String(written, StandardCharsets.UTF_8));
        });
    }
}
