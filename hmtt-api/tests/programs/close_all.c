// Closes every descriptor, clears the environment, and goes on in a new thread.
#include "common.h"

static void *work(void *unused) {
    churn(COUNT);
    return unused;
}

int main(void) {
    churn(COUNT);
    assert(close_range(0, ~0u, 0) == 0 && clearenv() == 0);
    churn(COUNT);
    pthread_join(start(work, NULL), NULL);
    assert(dup(0) == -1);
}
