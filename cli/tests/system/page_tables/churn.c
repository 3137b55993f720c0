// Changes its page tables at random from several threads: churn SEED FOLDER
//
// It does what each line of its input names, answers with a line, and then sleeps.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096ul
#define HUGE (512 * PAGE)
#define RW (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
enum { THREADS = 3, SLOTS = 4, OPERATIONS = 40, COLLAPSE = 25 };

struct region {
    char *start;
    size_t size, unit;
    int file;
};

static struct worker {
    unsigned seed;
    struct region regions[SLOTS];
} workers[THREADS];

static const char *folder;
static int zeros;
// What `lay out` has mapped: blocks for other tasks, and 64 pages of which the first half is filled.
static char *blocks, *spare;

static void check(int ok, const char *what) {
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static size_t below(struct worker *me, size_t limit) { return rand_r(&me->seed) % limit; }

// Address space for `size` bytes, aligned for huge pages.
static char *reserve(size_t size) {
    char *room = mmap(0, size + HUGE, PROT_NONE, PRIVATE, -1, 0);
    check(room != MAP_FAILED, "mmap");
    char *start = (char *)(((uintptr_t)room + HUGE - 1) & ~(HUGE - 1));
    munmap(room, start - room);
    munmap(start + size, room + HUGE - start);
    return start;
}

static void create(struct worker *me, struct region *region) {
    size_t size = below(me, 3) ? (1 + below(me, 200)) * PAGE : (1 + below(me, 2)) * HUGE;
    int flags = (below(me, 5) ? 0 : MAP_POPULATE) | MAP_FIXED, file = -1;
    size_t kind = below(me, 8);
    if (kind == 7) {
        char *start = mmap(0, 2 * HUGE, RW, PRIVATE | MAP_HUGETLB, -1, 0);
        if (start != MAP_FAILED) {
            madvise(start, 2 * HUGE, MADV_DONTFORK);
            *region = (struct region){start, 2 * HUGE, HUGE, -1};
            return;
        }
    }
    if (kind < 3) {
        file = kind ? open(folder, O_TMPFILE | O_RDWR, 0600) : memfd_create("churn", 0);
        check(file >= 0 && ftruncate(file, size) == 0, "file");
        flags |= kind == 1 ? MAP_PRIVATE : MAP_SHARED;
    } else {
        flags |= kind == 3 ? MAP_SHARED | MAP_ANONYMOUS : PRIVATE;
    }
    *region = (struct region){mmap(reserve(size), size, RW, flags, file, 0), size, PAGE, file};
    check(region->start != MAP_FAILED, "mmap");
    if (below(me, 2)) madvise(region->start, size, MADV_HUGEPAGE);
}

static void fill_by_userfaultfd(char *start, size_t size) {
    static const char source[2 * PAGE] __attribute__((aligned(PAGE)));
    int file = syscall(SYS_userfaultfd, 0);
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {{(uintptr_t)start, size}, UFFDIO_REGISTER_MODE_MISSING, 0};
    struct uffdio_copy copy = {(uintptr_t)start, (uintptr_t)source, size > PAGE ? 2 * PAGE : PAGE, 0, 0};
    if (!ioctl(file, UFFDIO_API, &api) && !ioctl(file, UFFDIO_REGISTER, &range)) {
        ioctl(file, UFFDIO_COPY, &copy);
        ioctl(file, UFFDIO_UNREGISTER, &range.range);
    }
    close(file);
}

// Advice that the kernel refuses for this kind of region is no harm.
static void change(struct worker *me, struct region *region) {
    size_t unit = region->unit, skipped = below(me, region->size / unit) * unit;
    if (below(me, 3) == 0) skipped = 0;
    size_t size = (1 + below(me, (region->size - skipped) / unit)) * unit;
    char *part = region->start + skipped;
    size_t stride = (1 + below(me, 5) + size / PAGE / 64) * PAGE;
    switch (below(me, 20)) {
    case 0:
        munmap(region->start, region->size);
        close(region->file);
        region->start = 0;
        break;
    case 1:
        if (skipped && munmap(part, region->size - skipped) == 0) region->size = skipped;
        break;
    case 2: {
        char *to = reserve(region->size);
        if (mremap(region->start, region->size, region->size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to)
            region->start = to;
        break;
    }
    case 3: madvise(part, size, MADV_DONTNEED); break;
    case 4: madvise(part, size, MADV_FREE); break;
    case 5: madvise(part, size, MADV_REMOVE); break;
    case 6: madvise(part, size, MADV_PAGEOUT); break;
    case 7: madvise(part, size, below(me, 2) ? MADV_POPULATE_READ : MADV_POPULATE_WRITE); break;
    case 8: madvise(region->start, region->size, COLLAPSE); break;
    case 9:
        mlock(part, size);
        munlock(part, size);
        break;
    case 10:
        mprotect(part, size, below(me, 2) ? PROT_NONE : PROT_READ);
        check(mprotect(part, size, RW) == 0, "mprotect");
        break;
    case 11: check(read(zeros, part, size < 8 * PAGE ? size : 8 * PAGE) > 0, "read"); break;
    case 12:
        if (region->file >= 0)
            check(!ftruncate(region->file, skipped) && !ftruncate(region->file, region->size), "truncate");
        break;
    case 13:
        if (region->file < 0 && unit == PAGE) fill_by_userfaultfd(part, size);
        break;
    case 14 ... 15:
        for (size_t at = 0; at < size; at += stride) (void)*(volatile char *)(part + at);
        break;
    default:
        for (size_t at = 0; at < size; at += stride) part[at] = 1 + below(me, 200);
    }
}

static void *work(void *worker) {
    struct worker *me = worker;
    for (int done = 0; done < OPERATIONS; done++) {
        struct region *region = &me->regions[below(me, SLOTS)];
        region->start ? change(me, region) : create(me, region);
    }
    return 0;
}

// Keeps one child, which has written to its copy or runs another program.
static void replace_child(struct worker *me) {
    static pid_t child;
    if (child) {
        kill(child, SIGKILL);
        waitpid(child, 0, 0);
    }
    int runs_another = below(me, 3) == 0, ready[2];
    check(pipe2(ready, O_CLOEXEC) == 0 && (child = fork()) >= 0, "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (runs_another) execlp("sleep", "sleep", "1000", NULL);
        for (struct region *region = me->regions; region < me->regions + SLOTS; region++)
            if (region->start && region->unit == PAGE) region->start[0] = 2;
        close(ready[1]);
        for (;;) pause();
    }
    close(ready[1]);
    check(read(ready[0], &runs_another, 1) == 0, "read");
    close(ready[0]);
}

static void round_of_changes(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, work, &workers[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
    size_t grown = (2 + below(workers, 40)) * PAGE;
    memset(sbrk(grown), 1, grown);
    sbrk(-(intptr_t)(grown / 2));
    replace_child(workers);
}

// Small pages for other tasks to work on: every other one is the same, and one file.
static char *lay_out(void) {
    char *start = mmap(reserve(3 * HUGE), 3 * HUGE, RW, PRIVATE | MAP_FIXED, -1, 0);
    madvise(start, 2 * HUGE, MADV_NOHUGEPAGE);
    for (size_t page = 0; page < 1024; page++) *(size_t *)(start + page * PAGE) = page % 2 ? page : 2;
    madvise(start, HUGE, MADV_MERGEABLE);
    madvise(start + HUGE, HUGE, MADV_HUGEPAGE);
    int file = open(folder, O_RDONLY | O_DIRECTORY);
    file = openat(file, "shared", O_CREAT | O_RDWR, 0600);
    check(ftruncate(file, HUGE) == 0, "truncate");
    memset(mmap(start + 2 * HUGE, HUGE, RW, MAP_SHARED | MAP_FIXED, file, 0), 1, 64 * PAGE);
    spare = mmap(0, 64 * PAGE, RW, PRIVATE, -1, 0);
    madvise(spare, 64 * PAGE, MADV_NOHUGEPAGE);
    memset(spare, 1, 32 * PAGE);
    return blocks = start;
}

// A worker does it, which never leaves a system call.
static int advise_through_io_uring(void) {
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &layout);
    if (ring < 0) return 0;
    char *queue = mmap(0, PAGE, RW, MAP_SHARED | MAP_POPULATE, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *request = mmap(0, PAGE, RW, MAP_SHARED | MAP_POPULATE, ring, IORING_OFF_SQES);
    *request = (struct io_uring_sqe){
        .opcode = IORING_OP_MADVISE, .addr = (uintptr_t)spare, .len = 8 * PAGE, .fadvise_advice = MADV_DONTNEED};
    __atomic_add_fetch((unsigned *)(queue + layout.sq_off.tail), 1, __ATOMIC_RELEASE);
    check(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0) == 1, "io_uring_enter");
    munmap(queue, PAGE);
    munmap(request, PAGE);
    unsigned char is_resident;
    return !close(ring) && !mincore(spare, PAGE, &is_resident) && !(is_resident & 1);
}

// Neither changes how many pages the process has.
static int serve_spare_pages(int moves) {
    enum { MOVE_FEATURE = 1 << 16 };
    int file = syscall(SYS_userfaultfd, 0);
    struct uffdio_api api = {.api = UFFD_API, .features = moves ? MOVE_FEATURE : 0};
    struct uffdio_register range = {{(uintptr_t)spare, 64 * PAGE}, UFFDIO_REGISTER_MODE_MISSING, 0};
    struct uffdio_zeropage zero = {{(uintptr_t)spare + 32 * PAGE, 8 * PAGE}, 0, 0};
    uint64_t move[5] = {(uintptr_t)spare + 48 * PAGE, (uintptr_t)spare + 16 * PAGE, 8 * PAGE};
    int can = !ioctl(file, UFFDIO_API, &api) && !ioctl(file, UFFDIO_REGISTER, &range);
    if (can) check(!(moves ? ioctl(file, _IOWR(UFFDIO, 5, move), move) : ioctl(file, UFFDIO_ZEROPAGE, &zero)), "serve");
    close(file);
    return can;
}

// Stays on the first CPU, and puts its pages on the node that this is not on.
static void stray(void) {
    unsigned long first = 1, node = 0;
    check(!syscall(SYS_sched_setaffinity, 0, sizeof first, &first) && !getcpu(0, (unsigned *)&node), "pin");
    unsigned long near = 1 << node, far = 3 ^ near;
    check(syscall(SYS_migrate_pages, 0, 8, &near, &far) >= 0, "migrate_pages");
}

static void spin(void) {
    for (int pass = 0; pass < 1000; pass++)
        for (size_t at = 0; at < HUGE / 2; at += PAGE) ((volatile char *)blocks)[at + 8]++;
}

// An aligned GiB, whose table a child shares. Each touches pages that the other does not.
static char *share(void) {
    int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE | MAP_FIXED_NOREPLACE, done[2];
    volatile char *start = mmap((void *)(64ul << 30), 512 * HUGE, RW, flags, -1, 0);
    check(start != MAP_FAILED && pipe(done) == 0, "share");
    start[0] = 1;
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        start[HUGE] = 1;
        close(done[1]);
        for (;;) pause();
    }
    close(done[1]);
    check(read(done[0], &flags, 1) == 0, "read");
    start[2 * HUGE] = 1;
    return (char *)start;
}

static void *storm(void *unused) {
    for (int pass = 0; pass < 4; pass++) {
        char *start = mmap(0, HUGE / 2, RW, PRIVATE, -1, 0);
        for (size_t at = 0; at < HUGE / 2; at += PAGE) start[at] = 1;
        munmap(start + (pass ? 0 : HUGE / 4), HUGE / (pass ? 2 : 4));
    }
    return unused;
}

int main(int count, char **arguments) {
    check(count == 3, "usage");
    for (int i = 0; i < THREADS; i++) workers[i].seed = atoi(arguments[1]) * THREADS + i;
    folder = arguments[2];
    zeros = open("/dev/zero", O_RDONLY);
    char line[32];
    while (fgets(line, sizeof line, stdin)) {
        uintptr_t answer = 0;
        if (!strcmp(line, "change\n")) round_of_changes();
        if (!strcmp(line, "lay out\n")) answer = (uintptr_t)lay_out();
        if (!strcmp(line, "advise through io_uring\n")) answer = advise_through_io_uring();
        if (!strcmp(line, "fill with zero pages\n")) answer = serve_spare_pages(0);
        if (!strcmp(line, "move pages\n")) answer = serve_spare_pages(1);
        if (!strcmp(line, "stray\n")) stray();
        if (!strcmp(line, "spin\n")) spin();
        if (!strcmp(line, "share\n")) answer = (uintptr_t)share();
        if (!strcmp(line, "storm\n")) {
            pthread_t threads[THREADS];
            for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, storm, 0);
            for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
        }
        printf("%lu\n", answer);
        fflush(stdout);
    }
}
