// Instructions that name a line and make no access. On hardware, the regions give:
//
//     hammer      200,000 reads, as two lines are flushed and loaded again
//     persist     100,000 reads and as many writes
//     clean       no reads and 100,000 writes, as clwb keeps its line
//     computed    100,000 reads, of lines whose addresses are in a register for just one instruction
//     global      100,000 reads, of a line that is named from the instruction's own address
//     prefetched  4,096 prefetches of lines that nothing uses

#include <emmintrin.h>
#include <hmtt.h>
#include <stdlib.h>

enum { ROUNDS = 100000, FAR = 1 << 19 };

static volatile _Alignas(64) char global[64];

#define REGION(name, rounds, body)                  \
    do {                                            \
        hmtt_region_begin(name);                    \
        for (long i = 0; i < rounds; i++) body;     \
        hmtt_region_end();                          \
    } while (0)

int main(void) {
    volatile char *memory = aligned_alloc(4096, 2 * FAR);
    for (long at = 0; at < 2 * FAR; at += 64) memory[at] = 1, _mm_clflush((char *)memory + at);
    global[0] = 1;
    REGION("hammer", ROUNDS,
           (memory[0], memory[FAR], _mm_clflush((char *)memory), _mm_clflush((char *)memory + FAR), _mm_mfence()));
    REGION("persist", ROUNDS, (memory[64] = i, _mm_clflush((char *)memory + 64), _mm_sfence()));
    REGION("clean", ROUNDS, __asm__ volatile("movb $1, (%0); clwb (%0); sfence" : : "r"(memory + 128) : "memory"));
    REGION("computed", ROUNDS / 2,
           __asm__ volatile("movb 192(%0), %%al; movb 8192(%0), %%al; lea 192(%0), %%rax; clflush (%%rax);"
                            "add $8000, %%rax; clflush (%%rax); xor %%eax, %%eax; mfence"
                            :
                            : "r"(memory)
                            : "rax", "memory"));
    REGION("global", ROUNDS, __asm__ volatile("movb global(%%rip), %%al; clflush global(%%rip); mfence" ::: "rax"));
    REGION("prefetched", 4096, _mm_prefetch((char *)memory + FAR + 64 + i * 64, _MM_HINT_T0));
}
