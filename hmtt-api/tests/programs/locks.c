// A thread waits once for each kind of lock that main holds. Prints both ids and the locks.
#include "common.h"

#include <stdatomic.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t read_lock = PTHREAD_RWLOCK_INITIALIZER, write_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_spinlock_t spin;
static atomic_int stage, waiter;

static void *wait_for_each(void *unused) {
    waiter = gettid();
    while (stage != 1) usleep(100);
    assert(pthread_mutex_trylock(&mutex) == EBUSY);
    pthread_mutex_lock(&mutex);
    stage = 2;
    pthread_rwlock_rdlock(&read_lock);
    stage = 3;
    pthread_rwlock_wrlock(&write_lock);
    stage = 4;
    pthread_spin_lock(&spin);
    pthread_mutex_lock(&guard);
    stage = 5;
    pthread_cond_wait(&condition, &guard);
    return unused;
}

// Lets the waiter reach `wanted` and block there, or spin there for a while, and then holds on.
static void hold(pthread_t thread, int wanted) {
    char path[64], state = 'R';
    clockid_t clock;
    struct timespec spent = {0}, before;
    pthread_getcpuclockid(thread, &clock);
    while (waiter == 0 || stage != wanted) usleep(100);
    clock_gettime(clock, &before);
    sprintf(path, "/proc/self/task/%d/syscall", waiter);
    for (int call = -1; call != 202 && spent.tv_nsec < before.tv_nsec + 5000000; usleep(100)) {
        FILE *file = fopen(path, "r");
        if (fscanf(file, "%d%c", &call, &state) != 2) call = -1;
        fclose(file);
        clock_gettime(clock, &spent);
    }
    usleep(10000);
}

static void unlock_guard(void *unused) { pthread_mutex_unlock(&guard); }

static void *wait_for_ever(void *unused) {
    pthread_cleanup_push(unlock_guard, NULL);
    for (pthread_cond_t never = PTHREAD_COND_INITIALIZER; pthread_mutex_lock(&guard) == 0;)
        pthread_cond_wait(&never, &guard);
    pthread_cleanup_pop(0);
    return unused;
}

int main(void) {
    pthread_spin_init(&spin, 0);
    pthread_t thread = start(wait_for_each, NULL);
    pthread_mutex_lock(&mutex);
    pthread_rwlock_wrlock(&read_lock);
    pthread_rwlock_rdlock(&write_lock);
    pthread_spin_lock(&spin);
    assert(pthread_rwlock_timedrdlock(&write_lock, &(struct timespec){0, -1}) == EINVAL);
    stage = 1;
    hold(thread, 1), pthread_mutex_unlock(&mutex);
    hold(thread, 2), pthread_rwlock_unlock(&read_lock);
    hold(thread, 3), pthread_rwlock_unlock(&write_lock);
    hold(thread, 4), pthread_spin_unlock(&spin);
    hold(thread, 5), pthread_cond_signal(&condition);
    pthread_join(thread, NULL);
    pthread_mutex_init(&guard, NULL);

    // Cancellation unwinds through the shim.
    thread = start(wait_for_ever, NULL);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
    assert(pthread_mutex_trylock(&guard) == 0);

    printf("%d %d %zu %zu %zu %zu %zu\n", getpid(), waiter, (size_t)&mutex, (size_t)&read_lock,
           (size_t)&write_lock, (size_t)&spin, (size_t)&condition);
}
