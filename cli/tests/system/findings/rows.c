// Reads four arrays side by side, which all begin in one DRAM bank unless there is an argument.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, BYTES = 8 * HUGE_PAGE, ROW = 8192 };

int main(int argc, char **argv) {
    long *arrays[4], sum = 0;
    for (int number = 0; number < 4; number++) {
        char *memory = aligned_alloc(HUGE_PAGE, BYTES + HUGE_PAGE);
        madvise(memory, BYTES + HUGE_PAGE, MADV_HUGEPAGE);
        arrays[number] = memset(memory + (argc > 1 ? number * ROW : 0), 0, BYTES);
    }
    for (int round = 0; round < 3; round++) {
        for (size_t at = 0; at < BYTES / sizeof(long); at++) sum += arrays[0][at] + arrays[1][at] + arrays[2][at] + arrays[3][at];
        __asm__ volatile("" : : "r"(arrays) : "memory");
    }
    printf("%ld\n", sum);
}
