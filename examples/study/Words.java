// Counts made-up words in a map that outlives the many strings that are thrown away.

import java.util.HashMap;
import java.util.Random;

public class Words {
    public static void main(String[] arguments) {
        var counts = new HashMap<String, Integer>();
        var random = new Random(1);
        for (int word = 0; word < 1_000_000; word++)
            counts.merge(Integer.toString(random.nextInt(200_000), 36), 1, Integer::sum);
        System.out.println(counts.size());
    }
}
