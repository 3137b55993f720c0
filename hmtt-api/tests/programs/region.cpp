// An exception ends a region.
#include "common.h"

#include <hmtt.h>

int main() {
    try {
        hmtt::Region region("scope");
        throw 1;
    } catch (int) {
        hmtt_tag(1);
    }
}
