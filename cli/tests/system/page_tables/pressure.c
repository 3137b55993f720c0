// Reads and writes its memory while another thread has the kernel swap, split, collapse and compact
// it: pressure ROUNDS
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096ul
#define HUGE (512 * PAGE)
enum { BLOCKS = 4, COLLAPSE = 25 };

static volatile char *memory;
static atomic_int is_done;

static void visit(size_t line) {
    for (size_t at = line % 16 * 256; at < BLOCKS * HUGE; at += PAGE)
        for (size_t next = 0; next < 256; next += 64) memory[at + next]++;
}

static void *roam(void *unused) {
    for (size_t pass = 0; !is_done; pass++) {
        visit(pass);
        usleep(1000);
    }
    return unused;
}

int main(int count, char **arguments) {
    int compact = open("/proc/sys/vm/compact_memory", O_WRONLY);
    char *room = mmap(0, (BLOCKS + 1) * HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (count != 2 || compact < 0 || room == MAP_FAILED) return 1;
    char *start = (char *)(((uintptr_t)room + HUGE - 1) & ~(HUGE - 1));
    madvise(start, BLOCKS * HUGE, MADV_HUGEPAGE);
    memory = start;
    // A read first would map the huge zero page, which a write breaks into small ones.
    for (int block = 0; block < BLOCKS; block++) memory[block * HUGE] = 1;
    pthread_t thread;
    pthread_create(&thread, 0, roam, 0);
    for (int round = 0; round < atoi(arguments[1]); round++) {
        char *block = start + round % BLOCKS * HUGE;
        visit(round);
        madvise(block + HUGE / 4, HUGE / 8, MADV_PAGEOUT);
        visit(round);
        madvise(block + HUGE / 2, HUGE / 4, MADV_DONTNEED);
        if (write(compact, "1", 1) != 1) return 1;
        visit(round);
        madvise(block, HUGE, COLLAPSE);
    }
    is_done = 1;
    return pthread_join(thread, 0);
}
