// Multiplies two matrices: as the textbook does, which walks one of them by columns, or in tiles.
// They are small, so trace it with `--machine desktop --llc 1M`.

#include "common.h"

enum { N = 512, TILE = 32 };
typedef double Matrix[N][N];
typedef double (*restrict Rows)[N];

static APART void multiply(Rows left, Rows right, Rows product) {
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++)
            for (int k = 0; k < N; k++) product[row][column] += left[row][k] * right[k][column];
}

static APART void multiply_in_tiles(Rows left, Rows right, Rows product) {
    for (int top = 0; top < N; top += TILE)
        for (int first = 0; first < N; first += TILE)
            for (int start = 0; start < N; start += TILE)
                for (int row = top; row < top + TILE; row++)
                    for (int k = first; k < first + TILE; k++)
                        for (int column = start; column < start + TILE; column++)
                            product[row][column] += left[row][k] * right[k][column];
}

int main(int argc, char **argv) {
    Matrix *left = malloc(sizeof *left);
    Matrix *right = malloc(sizeof *right);
    Matrix *product = calloc(1, sizeof *product);
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++) (*left)[row][column] = (*right)[row][column] = row % 7 + column;
    for (int round = rounds(1); round > 0; round--)
        (is_fixed(argc, argv) ? multiply_in_tiles : multiply)(*left, *right, *product);
    printf("%.0f\n", (*product)[N / 2][N / 3]);
}
