// Counts made-up words with Spark in local mode: one shuffle between two partitions.

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

public class SparkWords {
    static List<Tuple2<String, Integer>> words(int seed) {
        var words = new ArrayList<Tuple2<String, Integer>>();
        var random = new Random(seed);
        for (int word = 0; word < 50_000; word++)
            words.add(new Tuple2<>(Integer.toString(random.nextInt(20_000), 36), 1));
        return words;
    }

    public static void main(String[] arguments) {
        var settings = new SparkConf().setAppName("words").setMaster("local[1]")
            .set("spark.ui.enabled", "false").set("spark.driver.host", "localhost")
            .set("spark.driver.bindAddress", "127.0.0.1").set("spark.log.level", "ERROR");
        try (var spark = new JavaSparkContext(settings)) {
            var pairs = spark.parallelize(List.of(1, 2), 2).flatMapToPair(seed -> words(seed).iterator());
            System.out.println(pairs.reduceByKey(Integer::sum).count());
        }
    }
}
