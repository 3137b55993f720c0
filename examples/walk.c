// Sums one large array by rows or by columns. Both orders do the same arithmetic, but a column
// walk uses 8 bytes of each 64-byte line and moves on, so it fetches every line eight times.
//
//     cc -O2 -g examples/walk.c -o walk
//     hmtt run -o rows -- ./walk rows
//     hmtt run -o columns -- ./walk columns
//     hmtt report rows --by object
//     hmtt report columns --by object

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMNS = 62 };
typedef long Row[COLUMNS];

static __attribute__((noinline)) long sum_by_rows(Row *grid, size_t rows) {
    long sum = 0;
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < COLUMNS; column++)
            sum += grid[row][column];
    return sum;
}

static __attribute__((noinline)) long sum_by_columns(Row *grid, size_t rows) {
    long sum = 0;
    for (size_t column = 0; column < COLUMNS; column++)
        for (size_t row = 0; row < rows; row++)
            sum += grid[row][column];
    return sum;
}

int main(int argc, char **argv) {
    if (argc < 2 || (strcmp(argv[1], "rows") != 0 && strcmp(argv[1], "columns") != 0)) {
        fprintf(stderr, "usage: %s rows|columns [ROWS [PASSES]]\n", argv[0]);
        return 2;
    }
    int by_rows = strcmp(argv[1], "rows") == 0;
    size_t rows = argc > 2 ? strtoul(argv[2], NULL, 10) : 200000;
    int passes = argc > 3 ? atoi(argv[3]) : 2;

    Row *grid = calloc(rows, sizeof(Row));
    if (grid == NULL) {
        perror("calloc");
        return 1;
    }
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < COLUMNS; column++)
            grid[row][column] = (long)(row + column);

    long sum = 0;
    for (int pass = 0; pass < passes; pass++) {
        sum += by_rows ? sum_by_rows(grid, rows) : sum_by_columns(grid, rows);
        // Keeps the compiler from reusing the first pass's sum.
        __asm__ volatile("" : : "r"(grid) : "memory");
    }
    printf("%ld\n", sum);
    free(grid);
    return 0;
}
