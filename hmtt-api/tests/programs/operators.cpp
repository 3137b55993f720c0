// Five forms of new, COUNT times each, and each way for new to fail. Also a plug-in.
#include "common.h"

#include <new>
#include <vector>

struct Block {
    char bytes[SIZE];
};

namespace shop {
__attribute__((noinline)) void order(int count) {
    for (int i = 0; i < count; i++) {
        delete static_cast<Block *>(keep(new Block));
        delete[] static_cast<char *>(keep(new char[SIZE]));
        delete static_cast<Block *>(keep(new (std::nothrow) Block));
        operator delete(keep(operator new(SIZE, std::align_val_t(1))), std::align_val_t(1));
        keep(std::vector<char>(SIZE).data());
    }
}
}  // namespace shop

static int handled;

extern "C" void run() {
    shop::order(COUNT);
    assert(operator new(SIZE_MAX / 2, std::nothrow) == nullptr);
    std::set_new_handler([] { handled++, std::set_new_handler(nullptr); });
    try {
        keep(operator new(SIZE_MAX / 2));
        abort();
    } catch (const std::bad_alloc &) {
        assert(handled == 1);
    }
}

int main() { run(); }
