// Makes a region of all of another program, whose `main` has been renamed.

#include <hmtt.h>

int program(void);

int main(void) {
    hmtt_region_begin("all");
    program();
    hmtt_region_end();
}
