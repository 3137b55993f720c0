// Parent and child allocate, after fork and after _Fork, which runs no handlers.
#include "common.h"

int main(void) {
    churn(COUNT);
    for (int bare = 0; bare < 2; bare++) {
        pid_t child = bare ? _Fork() : fork();
        churn(COUNT);
        if (child == 0) _exit(0);
        await(child);
    }
}
