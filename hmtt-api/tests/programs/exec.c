// Allocates before and after exec.
#include "common.h"

int main(int argc, char **argv) {
    churn(COUNT);
    if (argc == 1) assert(execl(argv[0], argv[0], "again", NULL) == 0);
}
