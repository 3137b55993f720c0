// Loops that are bound by memory in different ways. Each runs once to warm up, and then as a region.
// Prints each one's nanoseconds a step by the program's own clock, which is of use only natively.
//
//     kernels BYTES NAME...

#define _GNU_SOURCE
#include <hmtt.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define KERNEL static __attribute__((noinline))

// Each kernel makes about this many steps, and returns how many.
enum { STEPS = 1 << 20, HUGE_PAGE = 2 << 20 };

typedef struct Node {
    struct Node *next[2];
    uint64_t key, rest[5];
} Node;

static void *memory;
// A power of two.
static size_t words;
static uint32_t *indices;
static uint64_t seed = 1;
static volatile uint64_t result;

static inline uint64_t next_random(uint64_t *state) {
    return (*state = *state * 6364136223846793005u + 1442695040888963407u) >> 33;
}

// Puts each number below `count`, a power of two, in a place of its own.
static size_t scramble(size_t number, size_t count) {
    int half = __builtin_ctzl(count) / 2;
    for (int round = 0; round < 3; round++) {
        number = number * 0x9e3779b97f4a7c15u & (count - 1);
        number ^= number >> half;
    }
    return number;
}

static size_t passes_over(size_t steps) { return (STEPS + steps - 1) / steps; }

static void no_setup(void) {}

KERNEL size_t stream(void) {
    uint64_t *all = memory, sum = 0;
    for (size_t pass = passes_over(words); pass; pass--) {
        for (size_t i = 0; i < words; i++) sum += all[i];
        result = sum;
    }
    return passes_over(words) * words;
}

KERNEL size_t triad(void) {
    size_t count = words / 3 / 8 * 8 - 72;
    double *a = memory, *b = a + count, *c = b + count;
    for (size_t pass = passes_over(count); pass; pass--) {
        for (size_t i = 0; i < count; i++) a[i] = b[i] + 3 * c[i];
        __asm__ volatile("" ::: "memory");
    }
    return passes_over(count) * count;
}

KERNEL size_t stride(void) {
    enum { STRIDE = 24 };
    uint64_t *all = memory, sum = 0;
    size_t count = words / STRIDE - 1, passes = 3 * passes_over(3 * count);
    for (size_t pass = 0; pass < passes; pass++) {
        for (size_t i = 0; i < count; i++) sum += all[i * STRIDE + pass % 3 * 8];
        result = sum;
    }
    return passes * count;
}

static void draw_indices(void) {
    for (size_t i = 0; i < STEPS; i++) indices[i] = next_random(&seed) & (words - 1);
}

KERNEL size_t gather(void) {
    uint64_t *all = memory, sum = 0;
    for (size_t i = 0; i < STEPS; i++) sum += all[indices[i]];
    result = sum;
    return STEPS;
}

KERNEL size_t scatter(void) {
    uint64_t *all = memory, state = seed, mask = words - 1;
    for (size_t i = 0; i < STEPS; i++) all[next_random(&state) & mask] ^= i;
    seed = state;
    return STEPS;
}

static Node *position;

static void link_list(void) {
    Node *nodes = memory;
    size_t count = words / 8;
    for (size_t i = 0; i < count; i++) nodes[scramble(i, count)].next[0] = nodes + scramble((i + 1) % count, count);
    position = nodes;
}

KERNEL size_t chase(void) {
    Node *node = position;
    for (size_t i = 0; i < STEPS / 4; i++) node = node->next[0];
    position = node;
    return STEPS / 4;
}

// A balanced tree of the keys from 1, whose nodes lie anywhere.
static void link_tree(void) {
    Node *nodes = memory;
    size_t count = words / 8;
    for (size_t key = 1; key < count; key++) {
        size_t half = (key & -key) / 2;
        Node *node = nodes + scramble(key, count);
        node->key = key;
        node->next[0] = half ? nodes + scramble(key - half, count) : NULL;
        node->next[1] = half ? nodes + scramble(key + half, count) : NULL;
    }
    position = nodes + scramble(count / 2, count);
}

KERNEL size_t tree(void) {
    uint64_t state = seed, found = 0;
    for (size_t i = 0; i < STEPS / 16; i++) {
        uint64_t key = next_random(&state) & (words / 8 - 1);
        Node *node = position;
        while (node && node->key != key) node = node->next[key > node->key];
        found += node != NULL;
    }
    seed = state, result = found;
    return STEPS / 16;
}

// Open addressing, with half of the slots taken.
static void fill_table(void) {
    uint64_t *slots = memory;
    for (size_t i = 0; i < words; i++) slots[i] = next_random(&seed) & 1 << 20 ? i : UINT64_MAX;
}

KERNEL size_t hash(void) {
    uint64_t *slots = memory, state = seed, found = 0, mask = words - 1;
    for (size_t i = 0; i < STEPS / 4; i++) {
        uint64_t key = next_random(&state) & (2 * words - 1), slot = key & mask;
        while (slots[slot] != UINT64_MAX && slots[slot] != key) slot = (slot + 1) & mask;
        found += slots[slot] == key;
    }
    seed = state, result = found;
    return STEPS / 4;
}

// Of two squares that fill the memory.
static size_t side(void) {
    size_t side = 8;
    while (2 * (side + 8) * (side + 8) <= words) side += 8;
    return side - 3;
}

KERNEL size_t transpose(void) {
    size_t n = side();
    double *from = memory, *to = from + n * n;
    for (size_t pass = passes_over(n * n); pass; pass--) {
        for (size_t row = 0; row < n; row++)
            for (size_t column = 0; column < n; column++) to[row * n + column] = from[column * n + row];
        __asm__ volatile("" ::: "memory");
    }
    return passes_over(n * n) * n * n;
}

KERNEL size_t stencil(void) {
    size_t n = side();
    double *from = memory, *to = from + n * n;
    for (size_t pass = passes_over(n * n); pass; pass--) {
        for (size_t i = n; i < n * n - n; i++) to[i] = 0.25 * (from[i - n] + from[i - 1] + from[i + 1] + from[i + n]);
        __asm__ volatile("" ::: "memory");
    }
    return passes_over(n * n) * n * n;
}

// A sparse matrix of ones, with 16 in a row, times a vector.
KERNEL size_t sparse(void) {
    double *vector = memory, *product = vector + words - STEPS / 16;
    for (size_t row = 0; row < STEPS / 16; row++) {
        double sum = 0;
        for (size_t i = 16 * row; i < 16 * row + 16; i++) sum += vector[indices[i]];
        product[row] = sum;
    }
    return STEPS;
}

static void count_up(void) {
    uint64_t *all = memory;
    for (size_t i = 0; i < words; i++) all[i] = i;
}

KERNEL size_t bisect(void) {
    uint64_t *all = memory, state = seed, found = 0;
    for (size_t i = 0; i < STEPS / 16; i++) {
        size_t key = next_random(&state) & (words - 1), low = 0, high = words;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (all[middle] == key) break;
            if (all[middle] < key) low = middle + 1;
            else high = middle;
        }
        found += low;
    }
    seed = state, result = found;
    return STEPS / 16;
}

// Copies the first half to the second, backwards.
KERNEL size_t reverse(void) {
    uint64_t *all = memory;
    size_t half = words / 2;
    for (size_t pass = passes_over(half); pass; pass--) {
        for (size_t i = 0; i < half; i++) all[2 * half - 1 - i] = all[i] + pass;
        __asm__ volatile("" ::: "memory");
    }
    return passes_over(half) * half;
}

// Four lists at once.
KERNEL size_t lists(void) {
    Node *nodes = memory, *at[4];
    for (int list = 0; list < 4; list++) at[list] = nodes + next_random(&seed) % (words / 8);
    Node *a = at[0], *b = at[1], *c = at[2], *d = at[3];
    for (size_t i = 0; i < STEPS / 8; i++) a = a->next[0], b = b->next[0], c = c->next[0], d = d->next[0];
    result = a - nodes + (b - c) + (d - a);
    return STEPS / 2;
}

// Two fields of each record of 64 bytes.
KERNEL size_t records(void) {
    Node *nodes = memory;
    for (size_t pass = passes_over(words / 8); pass; pass--) {
        for (size_t i = 0; i < words / 8; i++) nodes[i].key += nodes[i].rest[2] + i;
        __asm__ volatile("" ::: "memory");
    }
    return passes_over(words / 8) * (words / 8);
}

// A random record, and then the one that it points to.
KERNEL size_t join(void) {
    Node *nodes = memory;
    uint64_t sum = 0;
    for (size_t i = 0; i < STEPS / 2; i++) sum += nodes[indices[i] / 8].next[0]->key;
    result = sum;
    return STEPS / 2;
}

static void link_and_draw(void) { link_list(), draw_indices(); }

// Appends each number to one of 256 runs, as a radix sort does.
KERNEL size_t partition(void) {
    uint64_t *all = memory, state = seed, ends[256] = {0}, room = words / 256 - 8;
    for (size_t i = 0; i < 4 * STEPS; i++) {
        uint64_t value = next_random(&state), run = value & 255, end = ends[run];
        all[run * room + end] = value;
        ends[run] = end + 1 < room ? end + 1 : 0;
    }
    seed = state;
    return 4 * STEPS;
}

static const struct {
    const char *name;
    void (*setup)(void);
    size_t (*run)(void);
} KERNELS[] = {
    {"stream", no_setup, stream},
    {"triad", no_setup, triad},
    {"stride", no_setup, stride},
    {"gather", draw_indices, gather},
    {"scatter", no_setup, scatter},
    {"chase", link_list, chase},
    {"tree", link_tree, tree},
    {"hash", fill_table, hash},
    {"transpose", no_setup, transpose},
    {"stencil", no_setup, stencil},
    {"sparse", draw_indices, sparse},
    {"bisect", count_up, bisect},
    {"reverse", no_setup, reverse},
    {"lists", link_list, lists},
    {"records", no_setup, records},
    {"join", link_and_draw, join},
    {"partition", no_setup, partition},
};

// Zeros in huge pages, whatever the system's habit, so that both sides get the same.
static void *allocate(void *earlier, size_t bytes) {
    bytes = (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    char *start = earlier ? earlier : aligned_alloc(HUGE_PAGE, bytes);
    madvise(start, bytes, MADV_HUGEPAGE);
    madvise(start, bytes, MADV_DONTNEED);
    for (size_t at = 0; at < bytes; at += HUGE_PAGE / 512) ((volatile char *)start)[at] = 0;
    return start;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    words = strtoul(argv[1], NULL, 10) / 8;
    for (int arg = 2; arg < argc; arg++)
        for (size_t k = 0; k < sizeof KERNELS / sizeof *KERNELS; k++) {
            if (strcmp(argv[arg], KERNELS[k].name) != 0) continue;
            memory = allocate(memory, words * 8), indices = allocate(indices, STEPS * sizeof *indices);
            KERNELS[k].setup();
            KERNELS[k].run();
            // Or a last level that resists scans would still have some of the lines.
            if (KERNELS[k].setup == draw_indices || KERNELS[k].setup == link_and_draw) draw_indices();
            hmtt_region_begin(KERNELS[k].name);
            double start = now();
            size_t steps = KERNELS[k].run();
            double time = now() - start;
            hmtt_region_end();
            printf("%s %zu %f\n", KERNELS[k].name, steps, time / steps);
        }
}
