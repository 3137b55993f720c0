// Reads 2 MiB from the virtual card's disk and writes 1 MiB to it, past the page cache.
//
//     truncate --size 4M disk.img
//     hmtt run -o dma.capture --llc 256K --disk disk.img -- ./dma
//     hmtt analyze dma dma.capture
//
// The device writes all of `inbox` and reads all of `outbox`, in buffers of 64 KiB. The CPU first
// touches each of the 32 that it gets at least 2 ms after it arrives.

#include "common.h"
#include <fcntl.h>
#include <string.h>

enum { INBOX = 2 * MIB, OUTBOX = MIB, REQUEST = 64 * KIB, DELAY_US = 2000 };

// Outside the guest, the name is that of a real disk, which this program would overwrite.
static bool is_virtual(void) {
    char serial[64];
    FILE *file = fopen("/sys/block/nvme0n1/device/serial", "r");
    return file && fscanf(file, "%63s", serial) == 1 && strcmp(serial, "hmtt") == 0;
}

int main(void) {
    if (!is_virtual()) {
        fputs("run this under `hmtt run --disk FILE`\n", stderr);
        return 2;
    }
    Array inbox = in_huge_pages("inbox", INBOX), outbox = in_huge_pages("outbox", OUTBOX);
    evict();
    int disk = open("/dev/nvme0n1", O_RDWR | O_DIRECT);
    require(disk >= 0, "/dev/nvme0n1");
    for (size_t at = 0; at < INBOX; at += REQUEST) {
        require(read(disk, (char *)inbox + at, REQUEST) == REQUEST, "read");
        usleep(DELAY_US);
        read_every(LINE, inbox + at, REQUEST, 1);
    }
    for (size_t at = 0; at < OUTBOX; at += REQUEST)
        require(write(disk, (char *)outbox + at, REQUEST) == REQUEST, "write");
}
