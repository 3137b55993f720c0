// Two threads that touch no memory, in one region. A third waits for a lock for all of that time.

#include <hmtt.h>
#include <pthread.h>
#include <stdint.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *compute(void *seed) {
    uintptr_t value = (uintptr_t)seed;
    for (long step = 0; step < 15000000; step++) value = value * 6364136223846793005u + 1;
    return (void *)value;
}

static void *wait_for_lock(void *nothing) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return nothing;
}

int main(void) {
    pthread_t threads[2], waiter;
    pthread_mutex_lock(&lock);
    pthread_create(&waiter, NULL, wait_for_lock, NULL);
    hmtt_region_begin("compute");
    for (int i = 0; i < 2; i++) pthread_create(threads + i, NULL, compute, threads + i);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    hmtt_region_end();
    pthread_mutex_unlock(&lock);
    pthread_join(waiter, NULL);
}
