// Allocates before any constructor, in one, in 100 thread destructors, and at exit.
#include "common.h"

static pthread_key_t key;

static void early(void) { churn(COUNT); }
__attribute__((section(".preinit_array"), used)) static void (*preinit)(void) = early;
__attribute__((constructor)) static void construct(void) { churn(COUNT); }
__attribute__((destructor)) static void destruct(void) { churn(COUNT); }

static void destroy(void *unused) { churn(10); }

static void *work(void *unused) {
    pthread_setspecific(key, &key);
    return unused;
}

int main(void) {
    pthread_key_create(&key, destroy);
    for (int i = 0; i < 100; i++) pthread_join(start(work, NULL), NULL);
}
