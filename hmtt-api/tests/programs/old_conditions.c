// Uses the condition variables of glibc 2.2.5, whose layout is not today's.
#include "common.h"

__asm__(".symver pthread_cond_wait, pthread_cond_wait@GLIBC_2.2.5");
__asm__(".symver pthread_cond_timedwait, pthread_cond_timedwait@GLIBC_2.2.5");
__asm__(".symver pthread_cond_signal, pthread_cond_signal@GLIBC_2.2.5");

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int is_ready;

static void *wake(void *unused) {
    pthread_mutex_lock(&mutex);
    is_ready = 1;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
    return unused;
}

int main(void) {
    pthread_mutex_lock(&mutex);
    pthread_t thread = start(wake, NULL);
    while (!is_ready) pthread_cond_wait(&changed, &mutex);
    assert(pthread_cond_timedwait(&changed, &mutex, &(struct timespec){0}) == ETIMEDOUT);
    pthread_mutex_unlock(&mutex);
    pthread_join(thread, NULL);
    pthread_cond_signal(&changed);
    printf("%zu\n", (size_t)&changed);
}
