// Makes the kernel move known amounts through known kinds of its memory. With an argument, it first
// makes the daemon, which is its parent, lose records.
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SIZE = 1 << 20, PIECE = 16 << 10, PASSES = 4, FILES = 4000, THREADS = 40, MOVES = 3000 };

static char piece[PIECE];

static void fill(int to) {
    for (int done = 0; done < SIZE; done += PIECE) assert(write(to, piece, PIECE) == PIECE);
}

static void drain(int from) {
    for (int done = 0, count; done < SIZE; done += count) assert((count = read(from, piece, PIECE)) > 0);
}

static void read_again(int file) {
    for (int pass = 0; pass < PASSES; pass++) lseek(file, 0, SEEK_SET), drain(file);
}

static void lose_records(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    char *here = mmap(0, SIZE, PROT_WRITE, flags, -1, 0), *there = mmap(0, SIZE, PROT_WRITE, flags, -1, 0);
    kill(getppid(), SIGSTOP);
    usleep(100000);
    for (int move = 0; move < MOVES; move++) {
        char *from = here;
        here = mremap(from, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, there);
        there = from;
    }
    // No record of these frames fits the ring.
    int file = open("/dev/shm/unseen", O_RDWR | O_CREAT, 0600);
    fill(file);
    kill(getppid(), SIGCONT);
    sleep(2);
    read_again(file);
}

static void use_sockets(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), sender = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof address;
    int room = 2 * SIZE;
    assert(setsockopt(sender, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof room) == 0);
    assert(bind(listener, (void *)&address, length) == 0 && listen(listener, 1) == 0);
    assert(getsockname(listener, (void *)&address, &length) == 0);
    assert(connect(sender, (void *)&address, length) == 0);
    fill(sender);
    drain(accept(listener, 0, 0));
}

static void *wait_a_little(void *unused) {
    usleep(10000);
    return unused;
}

int main(int count, char **arguments) {
    if (count > 1 && *arguments[1]) return lose_records(), 0;
    int files[] = {open("a file", O_RDWR | O_CREAT, 0600), open("/dev/shm/shared", O_RDWR | O_CREAT, 0600)};
    for (int i = 0; i < 2; i++) fill(files[i]), read_again(files[i]);

    int ends[2];
    assert(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, SIZE) == SIZE);
    fill(ends[1]);
    drain(ends[0]);
    use_sockets();

    for (int i = 0; i < FILES; i++) {
        sprintf(piece, "/dev/shm/%d", i);
        close(creat(piece, 0600));
    }
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(threads + i, 0, wait_a_little, 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
}
