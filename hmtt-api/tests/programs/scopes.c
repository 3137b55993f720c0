// Runs a library, which a second argument has look past the shim for its functions.
#include "common.h"

int main(int argc, char **argv) {
    int is_apart = argc > 2 && strcmp(argv[2], "apart") == 0;
    int flags = RTLD_NOW | (argc > 2 && !is_apart ? RTLD_DEEPBIND : 0);
    void *library = is_apart ? dlmopen(LM_ID_NEWLM, argv[1], flags) : dlopen(argv[1], flags);
    assert(library != NULL);
    if (argc > 2) ((void (*)(void))dlsym(library, "run"))();
}
