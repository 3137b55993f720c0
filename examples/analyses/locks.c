// One thread keeps another waiting, and the two nest a pair of locks in opposite orders.
//
//     hmtt run -o locks.capture --llc 256K -- ./locks
//     hmtt analyze locks locks.capture
//
// `queue` is taken 20 times: in 10 of them `holder` blocks `waiter`, for at least 2 ms each.
// `accounts` and `journal` are never waited for, but their order is inverted, which could deadlock.

#include "common.h"
#include <pthread.h>

enum { ROUNDS = 10, HOLD_US = 2000, HAS_WAITERS = 2 };

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, journal = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t step;

static void take_both(pthread_mutex_t *outer, pthread_mutex_t *inner) {
    pthread_mutex_lock(outer);
    pthread_mutex_lock(inner);
    pthread_mutex_unlock(inner);
    pthread_mutex_unlock(outer);
}

static void *hold(void *unused) {
    pthread_setname_np(pthread_self(), "holder");
    take_both(&accounts, &journal);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&queue);
        pthread_barrier_wait(&step);
        // Looking into glibc's mutex makes the wait certain, however the threads are scheduled.
        while (__atomic_load_n(&queue.__data.__lock, __ATOMIC_RELAXED) != HAS_WAITERS)
            sched_yield();
        usleep(HOLD_US);
        pthread_mutex_unlock(&queue);
        pthread_barrier_wait(&step);
    }
    return unused;
}

static void *wait_in_line(void *unused) {
    pthread_setname_np(pthread_self(), "waiter");
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&step);
        pthread_mutex_lock(&queue);
        pthread_mutex_unlock(&queue);
        pthread_barrier_wait(&step);
    }
    take_both(&journal, &accounts);
    return unused;
}

int main(void) {
    hmtt_name_range(&queue, sizeof queue, "queue");
    hmtt_name_range(&accounts, sizeof accounts, "accounts");
    hmtt_name_range(&journal, sizeof journal, "journal");
    pthread_barrier_init(&step, NULL, 2);
    pthread_t holder, waiter;
    require(pthread_create(&holder, NULL, hold, NULL) == 0, "pthread_create");
    require(pthread_create(&waiter, NULL, wait_in_line, NULL) == 0, "pthread_create");
    pthread_join(holder, NULL);
    pthread_join(waiter, NULL);
}
