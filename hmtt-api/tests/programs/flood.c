// Says so once it has a ring, waits for a line, and then makes far more events than fit.
#include "common.h"

int main(void) {
    churn(1);
    assert(write(1, "!", 1) == 1 && read(0, (char[1]){0}, 1) >= 0);
    churn(100 * COUNT);
}
