// A producer hands a consumer 1 MiB of shared memory four times, while a third process looks on.
//
//     hmtt run -o sharing.capture --llc 256K -- ./sharing
//     hmtt analyze sharing sharing.capture
//
// From `producer` to `consumer` go 4 MiB through `parcel`, four messages and four futex wakes.
// `loner` uses only memory of its own.

#include "common.h"
#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { ROUNDS = 4, SIZE = MIB };

static Array parcel;
static int *parcel_is_full, *parcel_is_empty;

static void *shared(size_t size) {
    void *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(area != MAP_FAILED, "mmap");
    return area;
}

static void wait_for(int *futex) {
    syscall(SYS_futex, futex, FUTEX_WAIT, 0, NULL);
}

// Returns only when it has woken the other process.
static void announce(int *futex) {
    while (syscall(SYS_futex, futex, FUTEX_WAKE, 1) == 0)
        usleep(100);
}

static void produce(void) {
    for (int round = 0; round < ROUNDS; round++) {
        write_every(LINE, parcel, SIZE, 1);
        evict();
        hmtt_send("parcels", round, SIZE);
        announce(parcel_is_full);
        wait_for(parcel_is_empty);
    }
}

static void consume(void) {
    for (int round = 0; round < ROUNDS; round++) {
        wait_for(parcel_is_full);
        hmtt_receive("parcels", round, SIZE);
        read_every(LINE, parcel, SIZE, 1);
        evict();
        announce(parcel_is_empty);
    }
}

static void keep_apart(void) {
    write_every(LINE, in_small_pages("diary", SIZE), SIZE, 2);
}

static void start(const char *name, void (*role)(void)) {
    pid_t child = fork();
    require(child >= 0, "fork");
    if (child == 0) {
        prctl(PR_SET_NAME, name);
        role();
        exit(0);
    }
}

int main(void) {
    parcel = shared(SIZE);
    require(madvise((char *)parcel, SIZE, MADV_POPULATE_WRITE) == 0, "madvise");
    evict();
    hmtt_name_range((char *)parcel, SIZE, "parcel");
    parcel_is_full = shared(2 * sizeof(int));
    parcel_is_empty = parcel_is_full + 1;
    start("producer", produce);
    start("consumer", consume);
    start("loner", keep_apart);
    while (wait(NULL) > 0) {}
}
