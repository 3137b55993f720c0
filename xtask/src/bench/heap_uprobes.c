// Allocates and frees, and writes the nanoseconds that a pair of calls takes to a file.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 20, PAIRS = 5000 };

static void *volatile object;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    double costs[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int pair = 0; pair < PAIRS; pair++) {
            object = malloc(16 + pair % 256);
            free(object);
        }
        costs[round] = (now() - start) / PAIRS;
    }
    qsort(costs, ROUNDS, sizeof *costs, by_value);
    FILE *result = argc == 2 ? fopen(argv[1], "w") : NULL;
    return !result || fprintf(result, "%f", costs[ROUNDS / 2]) < 0 || fclose(result) != 0;
}
