// What the examples in this folder share. Build each one so:
//
//     cargo build --release -p hmtt-api
//     cc -O2 -g -pthread -Ihmtt-api/include examples/analyses/rows.c target/release/libhmtt_api.a -o rows
//
// Their answers hold for `hmtt run --llc 256K`. Interrupts add a few accesses of the kernel's.

#pragma once

#define _GNU_SOURCE
#include <hmtt.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LINE = 64, KIB = 1 << 10, PAGE = 4 * KIB, MIB = 1 << 20, HUGE_PAGE = 2 * MIB, CACHE = 256 * KIB };

// Volatile, so that the compiler makes every access, and in order.
typedef volatile char *Array;

static inline void require(bool succeeded, const char *what) {
    if (!succeeded) {
        perror(what);
        exit(1);
    }
}

static inline void evict(void);

static inline char *populated(size_t size, int pages) {
    size_t whole = (size + HUGE_PAGE - 1) & -HUGE_PAGE;
    char *area = mmap(NULL, whole + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(area != MAP_FAILED, "mmap");
    area += -(uintptr_t)area % HUGE_PAGE;
    require(madvise(area, whole, pages) == 0, "madvise");
    require(madvise(area, size, MADV_POPULATE_WRITE) == 0, "madvise");
    return area;
}

static inline Array new_array(const char *name, size_t size, int pages) {
    char *area = populated(size, pages);
    // Or the last of the kernel's zeros would be written back as the array's.
    evict();
    hmtt_name_range(area, size, name);
    return area;
}

static inline Array in_small_pages(const char *name, size_t size) {
    return new_array(name, size, MADV_NOHUGEPAGE);
}

// In a huge page, the low 21 bits of the physical address are those of the offset.
static inline Array in_huge_pages(const char *name, size_t size) {
    return new_array(name, size, MADV_HUGEPAGE);
}

static inline void read_every(size_t stride, Array array, size_t size, int passes) {
    while (passes-- > 0)
        for (size_t at = 0; at < size; at += stride)
            (void)array[at];
}

static inline void write_every(size_t stride, Array array, size_t size, int passes) {
    while (passes-- > 0)
        for (size_t at = 0; at < size; at += stride)
            array[at] = 1;
}

// Pushes everything out of the cache. QEMU ignores clflush.
static inline void evict(void) {
    static Array filler;
    if (filler == NULL) {
        filler = populated(2 * CACHE, MADV_HUGEPAGE);
        hmtt_name_range((char *)filler, 2 * CACHE, "filler");
    }
    read_every(LINE, filler, 2 * CACHE, 1);
}
