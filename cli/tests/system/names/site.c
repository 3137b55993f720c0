// Allocates as many bytes as its first argument says, in the function NAME. With a second, it
// first says that it is there, and waits for the end of its input.
#include <stdlib.h>
#include <unistd.h>

void *volatile kept;

static inline __attribute__((always_inline)) void *through_xmalloc(size_t size) {
    return malloc(size);
}

__attribute__((noipa)) void NAME(size_t size) { kept = through_xmalloc(size); } // the site

int main(int argc, char **argv) {
    char byte;
    if (argc > 2 && write(1, "\n", 1) == 1)
        while (read(0, &byte, 1) > 0) {}
    NAME(atol(argv[1]));
}
