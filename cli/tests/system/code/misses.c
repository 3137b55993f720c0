// Lines that miss in different ways. The first pass has touched everything before they run.
#include <stdlib.h>
#include <string.h>

#define SIDE 1024
#define CELLS (SIDE * SIDE)

static long grid[SIDE][SIDE + 8], counts[CELLS];

int main(int argc, char **argv) {
    long *next = malloc(CELLS * sizeof *next), sum = 0;
    unsigned long random = 1;
    memset(grid, argc, sizeof grid);
    memset(counts, argc, sizeof counts);
    for (long i = 0; i < CELLS; i++) next[i] = (i * 40505 + 1) % CELLS;
    for (int pass = 0; pass < 2; pass++) {
        __asm__ volatile("" : : "r"(argv) : "memory");
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                sum += grid[row][column];
        for (long i = 0; i < CELLS / 8; i++) {
            random = random * 6364136223846793005UL + 1442695040888963407UL;
            counts[random >> 44]++;
        }
        for (long i = 0, at = pass; i < CELLS / 4; i++)
            sum += at = next[at];
        for (long i = 0; i < CELLS; i += 8)
            counts[i] = i;
    }
    return sum + counts[argc] == 1;
}
