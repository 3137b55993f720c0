// Sums a table by columns, and so fetches each cache line once for each number in it.

#include "common.h"

enum { ROWS = 250000, COLUMNS = 30 };

static APART long sum_by_columns(long (*table)[COLUMNS]) {
    long sum = 0;
    for (int column = 0; column < COLUMNS; column++)
        for (int row = 0; row < ROWS; row++) sum += table[row][column];
    return sum;
}

static APART long sum_by_rows(long (*table)[COLUMNS]) {
    long sum = 0;
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) sum += table[row][column];
    return sum;
}

int main(int argc, char **argv) {
    long(*table)[COLUMNS] = malloc(ROWS * sizeof *table), sum = 0;
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) table[row][column] = row + column;
    for (int round = rounds(1); round > 0; round--, keep(table))
        sum += is_fixed(argc, argv) ? sum_by_rows(table) : sum_by_columns(table);
    printf("%ld\n", sum);
}
