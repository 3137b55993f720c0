// STREAM's four kernels, and a triad with non-temporal stores. Each is a region. Build with -fno-builtin.
// An array has 250,000 lines. In a pass, copy and scale read two arrays and write one, add and triad
// read three, and the last reads two.

#include <emmintrin.h>
#include <hmtt.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 2000000 };

static _Alignas(64) double a[N], b[N], c[N];

#define KERNEL(name, step, body)                    \
    do {                                            \
        hmtt_region_begin(name);                    \
        for (long i = 0; i < N; i += step) body;    \
        hmtt_region_end();                          \
    } while (0)

int main(int argc, char **argv) {
    int passes = argc > 1 ? atoi(argv[1]) : 4;
    KERNEL("init", 1, (a[i] = 1, b[i] = 2, c[i] = 0));
    for (int pass = 0; pass < passes; pass++) {
        KERNEL("copy", 1, c[i] = a[i]);
        KERNEL("scale", 1, b[i] = 3 * c[i]);
        KERNEL("add", 1, c[i] = a[i] + b[i]);
        KERNEL("triad", 1, a[i] = b[i] + 3 * c[i]);
    }
    for (int pass = 0; pass < passes; pass++)
        KERNEL("triad-nt", 2, _mm_stream_pd(a + i, _mm_add_pd(_mm_load_pd(b + i), _mm_load_pd(c + i))));
    printf("%g\n", a[5] + b[7] + c[9]);
}
