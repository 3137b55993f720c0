// Forks while another thread is inside the shim.
#include "common.h"

static void *work(void *unused) {
    churn(50 * COUNT);
    return unused;
}

int main(void) {
    pthread_t worker = start(work, NULL);
    for (int i = 0; i < 20; i++) {
        pid_t child = fork();
        if (child == 0) {
            churn(COUNT);
            _exit(0);
        }
        await(child);
    }
    pthread_join(worker, NULL);
}
