// Threads that fight over one lock, and are preempted at will. Prints a hash of the order.

#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long order;

static void *work(void *number) {
    for (int round = 0; round < 300; round++) {
        for (volatile int spin = 0; spin < 5000; spin++) {}
        pthread_mutex_lock(&lock);
        order = order * 31 + (unsigned long)number;
        for (volatile int spin = 0; spin < 2000; spin++) {}
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[3];
    for (long number = 0; number < 3; number++)
        pthread_create(&threads[number], NULL, work, (void *)number);
    for (int number = 0; number < 3; number++)
        pthread_join(threads[number], NULL);
    printf("%lx\n", order);
    return 0;
}
