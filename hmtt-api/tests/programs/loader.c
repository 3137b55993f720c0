// Loads, runs and unloads each library given, so that each lies where the last one did.
#include "common.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        assert(library != NULL);
        ((void (*)(void))dlsym(library, "run"))();
        dlclose(library);
    }
}
