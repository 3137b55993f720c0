// Moves an array whose lines are dirty, and then pushes them out of the cache.
#define _GNU_SOURCE
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 512 << 10, OTHER_SIZE = 2 << 20, LINE = 64, MOVES = 20 };

static volatile char other[OTHER_SIZE];

int main(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    char *array = mmap((void *)0x100000000, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    assert(array != MAP_FAILED);
    memset((void *)other, 1, OTHER_SIZE);
    for (int move = 0; move < MOVES; move++) {
        for (size_t at = 0; at < SIZE; at += LINE) ((volatile char *)array)[at] = move;
        array = mremap(array, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, array + SIZE);
        assert(array != MAP_FAILED);
        usleep(2000);
        for (size_t at = 0; at < OTHER_SIZE; at += LINE) other[at];
    }
}
