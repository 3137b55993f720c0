// allocations THREADS: each thread allocates and frees from a stack that is 20 frames deep.
#include <pthread.h>
#include <stdlib.h>

enum { PAIRS = 1000000, DEPTH = 20, LIVE = 64 };

static __attribute__((noinline)) void descend(int depth, void **object, size_t size) {
    if (depth > 0) {
        descend(depth - 1, object, size);
    } else {
        for (int slot = 0; slot < 4; slot++) {
            free(object[slot]);
            object[slot] = malloc(size);
        }
    }
    __asm__ volatile("" : : : "memory");
}

static void *churn(void *unused) {
    void *objects[LIVE] = {0};
    for (int pair = 0; pair < PAIRS; pair += 4) descend(DEPTH, &objects[pair % LIVE], 16 + pair % 256);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t threads[2];
    int wanted = count > 1 && atoi(arguments[1]) > 1 ? 2 : 1;
    for (int i = 0; i < wanted; i++) pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < wanted; i++) pthread_join(threads[i], NULL);
}
