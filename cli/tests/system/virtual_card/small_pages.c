// Runs a program without huge pages.

#include <sys/prctl.h>
#include <unistd.h>

int main(int count, char **arguments) {
    if (count > 1 && prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0) execv(arguments[1], arguments + 1);
    return 1;
}
