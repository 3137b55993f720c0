// Allocates through functions whose names do not give them away, and through one like Redis's.
#include <cstdlib>

#define APART __attribute__((noipa))

void *volatile kept;

namespace pool {
template <class T> APART void take(size_t count) { kept = malloc(count * sizeof(T)); }
} // namespace pool

extern "C" {
APART void refill(size_t size) { kept = malloc(size); }
APART void grab(size_t size) { refill(size); kept = kept; }
APART void zmalloc_usable(size_t size) { kept = malloc(size); }
}

int main() {
    pool::take<char>(77001);
    grab(77002);
    refill(77003);
    zmalloc_usable(77004);
}
