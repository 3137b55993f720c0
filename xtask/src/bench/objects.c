// Two million live objects, visited at random.
#include <stdint.h>
#include <stdlib.h>

enum { OBJECTS = 2000000, SIZE = 112 };

int main(void) {
    volatile char **objects = malloc(OBJECTS * sizeof *objects);
    for (int number = 0; number < OBJECTS; number++) {
        objects[number] = malloc(SIZE);
        objects[number][0] = 1;
    }
    uint64_t random = 1;
    for (int visit = 0; visit < 4 * OBJECTS; visit++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        objects[(random >> 33) % OBJECTS][SIZE / 2]++;
    }
}
