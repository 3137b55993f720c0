// Calls the whole malloc family from two threads, and prints each object's start and end.
// With an argument it first waits for a line of input.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Hidden from the compiler, which would rewrite the calls.
static void *volatile nothing;
static volatile size_t too_much = SIZE_MAX / 2;

static uintptr_t born(void *object, size_t size) {
    printf("object %d %lu %zu\n", gettid(), (uintptr_t)object, size);
    return (uintptr_t)object;
}

static void *dying(uintptr_t object) {
    printf("object %d %lu 0\n", gettid(), object);
    return (void *)object;
}

__attribute__((noipa)) static void *allocate_all(void *unused) {
    free(dying(born(malloc(1001), 1001)));
    free(dying(born(malloc(1 << 22), 1 << 22)));
    free(dying(born(calloc(3, 334), 1002)));
    free(dying(born(memalign(16, 1003), 1003)));
    free(dying(born(aligned_alloc(512, 1024), 1024)));
    free(dying(born(valloc(1004), 1004)));
    free(dying(born(pvalloc(1005), 4096)));
    void *aligned;
    if (posix_memalign(&aligned, 256, 1006) == 0) free(dying(born(aligned, 1006)));
    if (posix_memalign(&aligned, 3, 1007) == 0 || malloc(too_much)) abort();
    free(nothing);

    uintptr_t object = born(realloc(nothing, 1008), 1008);
    object = born(realloc(dying(object), 1 << 20), 1 << 20);
    if (realloc((void *)object, too_much)) abort();
    object = born(reallocarray(dying(object), 10, 101), 1010);
    nothing = realloc(dying(object), 0);
    return unused;
}

int main(int argc, char **argv) {
    printf("main %d\n", getpid());
    fflush(stdout);
    char line;
    if (argc > 1 && read(0, &line, 1) != 1) return 1;
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_all, NULL);
    allocate_all(NULL);
    pthread_join(thread, NULL);
}
