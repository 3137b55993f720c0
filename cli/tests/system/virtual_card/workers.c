// Two forked workers read their parent's table at the same time. Then threads allocate, use and free objects.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 1 << 20, PASSES = 8, OBJECTS = 3000 };

__attribute__((noinline)) static char *make_table(void) { return memset(malloc(SIZE), 1, SIZE); }

__attribute__((noinline)) static char *make_small(void) { return memset(malloc(40), 1, 40); }

__attribute__((noinline)) static char *make_large(void) { return memset(malloc(400), 1, 400); }

static void *churn(void *unused) {
    volatile char *objects[OBJECTS];
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < OBJECTS; i++) objects[i] = (i + round) % 2 ? make_small() : make_large();
        for (int i = 0; i < 2 * OBJECTS; i++) objects[i % OBJECTS][(i + round) % 2 ? 20 : 200];
        for (int i = 0; i < OBJECTS; i++) free((char *)objects[i]);
        usleep(100);
    }
    return unused;
}

int main(void) {
    volatile char *table = make_table();
    for (int worker = 0; worker < 2; worker++) {
        if (fork()) continue;
        for (long at = 0; at < PASSES * SIZE; at += 64) table[(at + worker * SIZE / 2) % SIZE];
        _exit(0);
    }
    while (wait(0) > 0) {}
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(threads + i, 0, churn, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}
