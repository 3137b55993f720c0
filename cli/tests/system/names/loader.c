// Takes orders in pairs: open FILE, close -, cd FOLDER, sh COMMAND, claim PATH, and FUNCTION SIZE.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct link_map *library = NULL;
    for (char **order = argv + 1; *order; order += 2) {
        if (!strcmp(*order, "open")) library = dlopen(order[1], RTLD_NOW);
        else if (!strcmp(*order, "close")) dlclose(library);
        else if (!strcmp(*order, "cd")) { if (chdir(order[1])) return 1; }
        else if (!strcmp(*order, "sh")) { if (system(order[1])) return 1; }
        else if (!strcmp(*order, "claim")) library->l_name = order[1];
        else ((void (*)(size_t))dlsym(library, *order))(atol(order[1]));
    }
}
