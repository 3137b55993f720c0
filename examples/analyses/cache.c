// Misses for want of room, for want of ways, and for want of reuse.
//
//     hmtt run -o cache.capture --llc 256K -- ./cache
//     hmtt analyze cache cache.capture
//
// `table` is three times the cache, so all 8 × 12,288 reads miss, and four times the cache would
// save seven passes of the eight. `column` is 32 lines, 16 KiB apart and so all in set 5, which has
// 16 ways: all 32,000 reads miss. `stream` is read once, and no cache would save its 32,768 misses.

#include "common.h"

enum { TABLE = 3 * CACHE, WAY = CACHE / 16, COLUMN = 32 * WAY, STREAM = 2 * MIB, SET = 5 };

int main(void) {
    Array table = in_huge_pages("table", TABLE), column = in_huge_pages("column", COLUMN);
    Array stream = in_huge_pages("stream", STREAM);
    evict();
    hmtt_region_begin("reads");
    read_every(LINE, table, TABLE, 8);
    read_every(WAY, column + SET * LINE, COLUMN, 1000);
    read_every(LINE, stream, STREAM, 1);
    hmtt_region_end();
}
