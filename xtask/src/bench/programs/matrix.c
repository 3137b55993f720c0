// A product of two matrices, whose inner loop the compiler turns into AVX2.
#include <stdio.h>

enum { N = 640 };
static double a[N][N], b[N][N], product[N][N];

int main(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) a[i][j] = i + j, b[i][j] = i - j;
    for (int i = 0; i < N; i++)
        for (int k = 0; k < N; k++)
            for (int j = 0; j < N; j++) product[i][j] += a[i][k] * b[k][j];
    printf("%g\n", product[N / 2][N / 3]);
}
