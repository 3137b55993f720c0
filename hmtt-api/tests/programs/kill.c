// Dies with no chance to flush anything.
#include "common.h"

int main(void) {
    pid_t child = fork();
    if (child == 0) {
        churn(COUNT);
        raise(SIGKILL);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
}
