// Waits on futexes in known ways, and prints who waited where.
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const struct timespec PAUSE = {.tv_nsec = 5000000};
static uint32_t woken, requeued, timed, changed = 1, vectored[2];

static long futex(uint32_t *word, int command, int value, const void *extra, uint32_t *other) {
    return syscall(SYS_futex, word, command | FUTEX_PRIVATE_FLAG, value, extra, other, 0);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void report(const char *how, uint32_t *word, uint64_t start) {
    printf("%s %lu %d %lu\n", how, (uintptr_t)word, gettid(), now() - start);
}

static void *wait_twice(void *unused) {
    uint64_t start = now();
    futex(&woken, FUTEX_WAIT, 0, NULL, NULL);
    report("woken", &woken, start);

    struct futex_waitv both[2];
    for (int i = 0; i < 2; i++)
        both[i] = (struct futex_waitv){.uaddr = (uintptr_t)&vectored[i],
                                       .flags = FUTEX_32 | FUTEX_PRIVATE_FLAG};
    start = now();
    syscall(SYS_futex_waitv, both, 2, 0, NULL, 0);
    report("vectored", &vectored[1], start);
    return unused;
}

int main(void) {
    printf("main %d\n", gettid());
    pthread_t waiter;
    pthread_create(&waiter, NULL, wait_twice, NULL);
    // Moving the waiter wakes nobody, and proves that it sleeps before the pause starts.
    while (futex(&woken, FUTEX_CMP_REQUEUE, 0, (void *)1, &requeued) == 0) nanosleep(&PAUSE, NULL);
    nanosleep(&PAUSE, NULL);
    futex(&requeued, FUTEX_WAKE, 1, NULL, NULL);
    printf("wake %lu\n", (uintptr_t)&requeued);
    while (futex(&vectored[1], FUTEX_WAKE, 1, NULL, NULL) == 0) nanosleep(&PAUSE, NULL);
    pthread_join(waiter, NULL);

    uint64_t start = now();
    futex(&timed, FUTEX_WAIT, 0, &PAUSE, NULL);
    report("timed", &timed, start);
    futex(&changed, FUTEX_WAIT, 0, NULL, NULL);
    futex(&changed, FUTEX_WAKE, 1, NULL, NULL);
    printf("idle %lu\n", (uintptr_t)&changed);
}
