// Sums a long[1_000_000][62] by rows and by columns, in two regions. Each row is an object of its
// own, 512 bytes with its header, and a column walk fetches a line or two of it for each element.
//
//     hmtt-api/install.sh --java sdk
//     javac -cp sdk/share/java/hmtt.jar -d classes examples/Walk.java
//     hmtt run -o java --llc 1M -- java -agentpath:$PWD/sdk/lib/libhmtt_java.so \
//         -cp sdk/share/java/hmtt.jar:classes Walk 20000
//     hmtt report java --by region
//     hmtt report java --by line
//
// The argument is the number of rows; the virtual card needs far fewer than a real one. Look for 8
// or 9 reads a row in the region "rows" and about 116 in "columns", nearly all by one line.

import hmtt.Hmtt;

public class Walk {
    static final int COLUMNS = 62;

    static long sumByRows(long[][] grid) {
        long sum = 0;
        for (long[] row : grid)
            for (int column = 0; column < COLUMNS; column++) sum += row[column];
        return sum;
    }

    static long sumByColumns(long[][] grid) {
        long sum = 0;
        for (int column = 0; column < COLUMNS; column++)
            for (long[] row : grid) sum += row[column];
        return sum;
    }

    public static void main(String[] arguments) {
        int rows = arguments.length > 0 ? Integer.parseInt(arguments[0].replace("_", "")) : 1_000_000;
        long[][] grid = new long[rows][COLUMNS];
        for (int row = 0; row < rows; row++) java.util.Arrays.fill(grid[row], row);
        // So that no collection moves the rows during a walk.
        System.gc();

        try (Hmtt.Region region = Hmtt.region("rows")) {
            System.out.println(sumByRows(grid));
        }
        try (Hmtt.Region region = Hmtt.region("columns")) {
            System.out.println(sumByColumns(grid));
        }
    }
}
