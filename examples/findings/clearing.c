// Takes a new buffer for each request, so that the kernel clears the same pages each time.

#include "common.h"
#include <malloc.h>

enum { BUFFER = MIB };

static APART long serve(long *buffer, int request) {
    long sum = 0;
    for (size_t at = 0; at < BUFFER / sizeof *buffer; at++) sum += buffer[at] = request;
    keep(buffer);
    return sum;
}

int main(int argc, char **argv) {
    // Freed blocks go back to the kernel, as by default those over 32 MiB do.
    mallopt(M_MMAP_THRESHOLD, BUFFER / 2);
    long *buffer = NULL;
    long sum = 0;
    for (int request = rounds(30); request > 0; request--) {
        if (buffer == NULL) buffer = malloc(BUFFER);
        sum += serve(buffer, request % 100);
        if (is_fixed(argc, argv)) continue;
        free(buffer);
        buffer = NULL;
    }
    printf("%ld\n", sum);
}
