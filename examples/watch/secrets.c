// Keeps five secrets, uses each as secrets.toml allows, and then breaks each rule once.
//
//     cargo build --release -p hmtt-api
//     cc -O2 -g -Ihmtt-api/include examples/watch/secrets.c target/release/libhmtt_api.a -o secrets
//     cp examples/watch/secrets.toml .
//     hmtt run -o leaky --llc 256K -- ./secrets
//     hmtt watch leaky --rules secrets.toml
//
// With the argument `honest` it breaks none.

#define _GNU_SOURCE
#include <hmtt.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, LINE = 64, TWICE_THE_CACHE = 512 << 10 };
typedef volatile char *Secret;

_Alignas(PAGE) volatile char signing_key[PAGE];
static volatile char filler[TWICE_THE_CACHE];

// An access shows on the bus only if it misses, and a store only when its line leaves the cache.
// QEMU ignores clflush, so this fills the cache with something else.
static void evict(void) {
    for (size_t at = 0; at < sizeof filler; at += LINE)
        filler[at]++;
}

static Secret checked(void *memory) {
    if (memory == NULL || memory == MAP_FAILED) {
        perror("secrets");
        exit(1);
    }
    return memset(memory, 1, PAGE);
}

static Secret new_page(void *address, int flags) {
    return checked(mmap(address, PAGE, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0));
}

static __attribute__((noinline)) Secret new_session(void) {
    Secret session = checked(aligned_alloc(PAGE, PAGE));
    session[0] = 2;
    return session;
}

// A bus may reorder accesses, so one within 150 ns of a region's edge could lie on either side.
static void keep_off_the_edge(void) {
    for (volatile int round = 0; round < 200; round++) {}
}

static void in_region(const char *name, Secret secret) {
    evict();
    hmtt_region_begin(name);
    keep_off_the_edge();
    (void)secret[0];
    keep_off_the_edge();
    hmtt_region_end();
}

int main(int argc, char **argv) {
    bool honest = argc > 1 && strcmp(argv[1], "honest") == 0;

    hmtt_region_begin("setup");
    keep_off_the_edge();
    signing_key[0] = 1;
    Secret session = new_session();
    Secret mailbox = new_page((void *)0x10000000, MAP_PRIVATE | MAP_FIXED_NOREPLACE);
    Secret policy = new_page(NULL, MAP_PRIVATE);
    Secret token = new_page(NULL, MAP_SHARED);
    evict();
    hmtt_name_range((void *)policy, PAGE, "policy");
    hmtt_sensitive((void *)token, PAGE, "token");
    hmtt_region_end();

    // The rule follows the page to its new address.
    void *elsewhere = (void *)new_page(NULL, MAP_PRIVATE);
    policy = mremap((void *)policy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere);

    Secret secrets[] = {signing_key, session, mailbox, policy, token};
    for (size_t index = 0; index < sizeof secrets / sizeof *secrets; index++) {
        in_region("sign", secrets[index]);
        if (!honest)
            in_region("log", secrets[index]);
    }
    evict();
    if (!honest)
        policy[LINE] = 0;
    evict();

    if (fork() == 0) {
        if (!honest)
            in_region("steal", token);
        _exit(0);
    }
    wait(NULL);
    return 0;
}
