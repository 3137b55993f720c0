// What the examples in this folder share. Each has one fault that `hmtt findings` names, and does the
// same work without it if its argument is `fixed`:
//
//     cc -O2 -g examples/findings/stride.c -o stride
//     hmtt run -o slow -- ./stride && hmtt findings slow
//     hmtt run -o fast -- ./stride fixed && hmtt findings fast
//
// The variable ROUNDS makes the work longer, for timing it natively.

#pragma once

#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MIB = 1 << 20, HUGE_PAGE = 2 * MIB };

#define APART __attribute__((noinline))

static inline bool is_fixed(int argc, char **argv) { return argc > 1 && strcmp(argv[1], "fixed") == 0; }

static inline int rounds(int usual) { return getenv("ROUNDS") ? usual * atoi(getenv("ROUNDS")) : usual; }

// Keeps the compiler from doing away with a round.
static inline void keep(const void *memory) { __asm__ volatile("" : : "r"(memory) : "memory"); }

static inline uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}
