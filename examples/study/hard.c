// Ways of using memory that are hard to attribute: ./hard MODE. As root, for the two with huge pages.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1ul << 20)
#define GIB (1ul << 30)
#define RW (PROT_READ | PROT_WRITE)

static void require(int holds, const char *what) {
    if (!holds) perror(what), exit(1);
}

static char *map(size_t size, int flags) {
    char *start = mmap(0, size, RW, flags | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, "mmap");
    return start;
}

static void store(volatile char *start, size_t size) {
    for (size_t at = 0; at < size; at += 64) start[at] = at >> 6;
}

static void load(volatile char *start, size_t size) {
    for (size_t at = 0; at < size; at += 64) start[at];
}

static void reap(void) {
    while (wait(0) > 0) {}
}

static unsigned long next_random(void) {
    static unsigned long state = 1;
    state = state * 6364136223846793005ul + 1442695040888963407ul;
    return state >> 33;
}

static void reserve_huge_pages(void) {
    require(write(open("/proc/sys/vm/nr_hugepages", O_WRONLY), "20", 2) == 2, "nr_hugepages");
}

static void *map_and_read(void *shared) {
    for (int round = 0; round < 3; round++) {
        char *own = map(8 * MIB, MAP_PRIVATE);
        store(own, 8 * MIB);
        load(shared, 16 * MIB);
        munmap(own, 8 * MIB);
    }
    return 0;
}

static void threads(void) {
    char *shared = map(16 * MIB, MAP_PRIVATE);
    store(shared, 16 * MIB);
    pthread_t all[4];
    for (int i = 0; i < 4; i++) pthread_create(all + i, 0, map_and_read, shared);
    for (int i = 0; i < 4; i++) pthread_join(all[i], 0);
}

// Four children read all of their parent's memory, and each writes a quarter.
static void share_with_children(int flags) {
    char *shared = map(32 * MIB, flags);
    store(shared, 32 * MIB);
    for (int child = 0; child < 4; child++) {
        if (fork()) continue;
        load(shared, 32 * MIB);
        store(shared + child * 8 * MIB, 8 * MIB);
        load(shared, 32 * MIB);
        _exit(0);
    }
    reap();
}

static void forked(void) { share_with_children(MAP_PRIVATE); }

static void shared_memory(void) { share_with_children(MAP_SHARED); }

static void hugetlb(void) {
    reserve_huge_pages();
    share_with_children(MAP_SHARED | MAP_HUGETLB);
}

// Processes share the page table of an aligned GiB of huge pages.
static void shared_table(void) {
    reserve_huge_pages();
    int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE | MAP_FIXED;
    char *shared = mmap((void *)(64 * GIB), GIB, RW, flags, -1, 0);
    require(shared != MAP_FAILED, "mmap");
    store(shared, 32 * MIB);
    for (int child = 0; child < 3; child++) {
        if (!fork()) load(shared, 32 * MIB), _exit(0);
        reap();
    }
}

static void moved(void) {
    char *start = map(MIB, MAP_PRIVATE);
    for (size_t size = MIB; size < 37 * MIB; size += 3 * MIB) {
        store(start, size);
        char *target = map(size + 3 * MIB, MAP_PRIVATE);
        start = mremap(start, size, size + 3 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, target);
        load(start, size);
    }
}

// The kernel's workers fill a buffer and drop it again, and a child then takes its frames.
static void uring(void) {
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 8, &layout), zero = open("/dev/zero", O_RDONLY);
    require(ring >= 0, "io_uring");
    char *queues = mmap(0, 4096, RW, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(0, 4096, RW, MAP_SHARED, ring, IORING_OFF_SQES);
    char *buffer = map(16 * MIB, MAP_PRIVATE);
    struct io_uring_sqe fill = {.opcode = IORING_OP_READ, .flags = IOSQE_ASYNC, .fd = zero};
    struct io_uring_sqe drop = {.opcode = IORING_OP_MADVISE, .fadvise_advice = MADV_DONTNEED};
    for (int round = 0; round < 8; round++) {
        *entry = round % 2 ? drop : fill;
        entry->addr = (size_t)buffer, entry->len = 16 * MIB;
        __atomic_add_fetch((unsigned *)(queues + layout.sq_off.tail), 1, __ATOMIC_RELEASE);
        syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0);
        __atomic_add_fetch((unsigned *)(queues + layout.cq_off.head), 1, __ATOMIC_RELEASE);
        if (round % 2 == 0) load(buffer, 16 * MIB);
        else if (!fork()) store(map(16 * MIB, MAP_PRIVATE), 16 * MIB), _exit(0);
        reap();
    }
}

// For a guest of 512 MiB: a mapped file that is larger than what 160 MiB of anonymous memory leave free.
static void pressure(void) {
    size_t size = 240 * MIB, anonymous_size = 160 * MIB;
    int file = open("hard.data", O_RDWR | O_CREAT, 0600);
    require(ftruncate(file, size) == 0, "hard.data");
    volatile char *mapped = mmap(0, size, PROT_READ, MAP_PRIVATE, file, 0);
    volatile char *anonymous = map(anonymous_size, MAP_PRIVATE);
    for (size_t at = 0; at < anonymous_size; at += 4096) anonymous[at] = 1;
    for (size_t at = 0; at < 2 * size; at += 1024)
        mapped[at % size], mapped[(at + size - 16 * MIB) % size], anonymous[at % anonymous_size]++;
    unlink("hard.data");
}

static void *allocate_once(void *unused) {
    char *object = malloc(4096);
    store(object, 4096);
    free(object);
    return unused;
}

static void many_threads(void) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 65536);
    pthread_t all[100];
    for (int round = 0; round < 5; round++) {
        for (int i = 0; i < 100; i++) pthread_create(all + i, &small, allocate_once, 0);
        for (int i = 0; i < 100; i++) pthread_join(all[i], 0);
    }
}

// One page in each GiB.
static void sparse(void) {
    size_t size = 4000 * GIB;
    char *start = map(size, MAP_PRIVATE | MAP_NORESERVE);
    madvise(start, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += GIB) store(start + at, 4096);
    munmap(start, size);
}

static void random_updates(void) {
    volatile long *table = (long *)map(64 * MIB, MAP_PRIVATE);
    madvise((void *)table, 64 * MIB, MADV_NOHUGEPAGE);
    for (int i = 0; i < 1000000; i++) table[next_random() % (64 * MIB / sizeof(long))]++;
}

static void objects(void) {
    enum { COUNT = 300000 };
    volatile char **all = malloc(COUNT * sizeof *all);
    for (int i = 0; i < COUNT; i++) *(all[i] = malloc(112)) = 1;
    for (int i = 0; i < 2 * COUNT; i++) all[next_random() % COUNT][56]++;
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {
        {"threads", threads},   {"fork", forked},       {"shm", shared_memory},
        {"hugetlb", hugetlb},   {"pmd", shared_table},  {"mremap", moved},
        {"uring", uring},       {"pressure", pressure}, {"manythreads", many_threads},
        {"sparse", sparse},     {"random", random_updates}, {"objects", objects},
    };
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        if (count == 2 && !strcmp(arguments[1], modes[i].name)) return modes[i].run(), 0;
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) fprintf(stderr, "hard %s\n", modes[i].name);
    return 2;
}
