// Makes each call of C11's locks, with each result. Prints the mutex and the condition variable.
#include "common.h"

#include <threads.h>

static mtx_t mutex;
static cnd_t changed;
static int is_ready;

static int refused(void *unused) {
    assert(mtx_trylock(&mutex) == thrd_busy);
    return mtx_timedlock(&mutex, &(struct timespec){0});
}

static int wake(void *unused) {
    assert(mtx_lock(&mutex) == thrd_success);
    is_ready = 1;
    cnd_signal(&changed);
    return mtx_unlock(&mutex);
}

static int result_of(thrd_t thread) {
    int result;
    assert(thrd_join(thread, &result) == thrd_success);
    return result;
}

int main(void) {
    thrd_t thread;
    assert(mtx_init(&mutex, mtx_timed) == thrd_success && cnd_init(&changed) == thrd_success);
    // Private locks count once there has been a second thread.
    assert(thrd_create(&thread, wake, NULL) == thrd_success && result_of(thread) == thrd_success);

    assert(mtx_trylock(&mutex) == thrd_success);
    assert(thrd_create(&thread, refused, NULL) == thrd_success && result_of(thread) == thrd_timedout);
    assert(cnd_timedwait(&changed, &mutex, &(struct timespec){0}) == thrd_timedout);
    assert(thrd_create(&thread, wake, NULL) == thrd_success);
    assert(cnd_wait(&changed, &mutex) == thrd_success);
    assert(mtx_unlock(&mutex) == thrd_success && result_of(thread) == thrd_success);
    assert(mtx_timedlock(&mutex, &(struct timespec){0}) == thrd_success);
    printf("%zu %zu\n", (size_t)&mutex, (size_t)&changed);
}
