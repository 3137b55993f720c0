// Uses the working directory in the ways that only a local file system allows, and prints each
// result. It leaves files behind, for the host to look at.

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { PAGE = 4096, MANY = 300 };

#define SHOW(call) show(#call, (long long)(call))

static void show(const char *call, long long result) {
    if (result == -1) printf("%s: %s\n", call, strerror(errno));
    else printf("%s: %lld\n", call, result);
}

static int create(const char *name, const char *text) {
    int file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0666);
    return write(file, text, strlen(text)) < 0 ? -1 : file;
}

static void describe(const char *label, int file) {
    struct stat status = {0};
    char text[16] = "";
    int failed = fstat(file, &status) || pread(file, text, sizeof text - 1, 0) < 0;
    printf("%s: %d, mode %o, %ld links, %ld bytes, '%s'\n", label, failed, status.st_mode,
           status.st_nlink, status.st_size, text);
}

static void sockets_and_fifos(void) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int server = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    char text[8] = "";
    SHOW(bind(server, (void *)&address, sizeof address) || listen(server, 1));
    SHOW(connect(client, (void *)&address, sizeof address));
    SHOW(mkfifo("fifo", 0640));
    int fifo = open("fifo", O_RDWR);
    SHOW(write(fifo, "through", 7));
    SHOW(read(fifo, text, sizeof text));
}

static void files_without_a_name(void) {
    int file = create("unlinked", "still here");
    SHOW(unlink("unlinked"));
    SHOW(ftruncate(file, 5));
    SHOW(fchmod(file, 0600));
    SHOW(fsync(file));
    describe("unlinked", file);
    char path[32];
    sprintf(path, "/proc/self/fd/%d", file);
    describe("opened again", open(path, O_RDONLY));

    file = open(".", O_TMPFILE | O_RDWR, 0640);
    SHOW(write(file, "named later", 11));
    sprintf(path, "/proc/self/fd/%d", file);
    SHOW(linkat(AT_FDCWD, path, AT_FDCWD, "named", AT_SYMLINK_FOLLOW));
    describe("named", file);

    int old = create("replaced", "old"), new = create("new", "new");
    SHOW(rename("new", "replaced"));
    SHOW(write(old, "er", 2));
    SHOW(write(new, "er", 2));
    describe("old", old);
    SHOW(renameat2(AT_FDCWD, "named", AT_FDCWD, "replaced", RENAME_NOREPLACE));
    SHOW(renameat2(AT_FDCWD, "named", AT_FDCWD, "replaced", RENAME_EXCHANGE));
    describe("exchanged", open("named", O_RDONLY));
}

static void locks_and_mappings(void) {
    int file = create("mapped", "");
    SHOW(ftruncate(file, 64 * PAGE));
    char *shared = mmap(NULL, 64 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    struct flock range = {.l_type = F_WRLCK, .l_start = 10, .l_len = 10};
    SHOW(flock(file, LOCK_EX) || fcntl(file, F_SETLK, &range));
    fflush(stdout);
    if (fork() == 0) {
        int own = open("mapped", O_RDWR);
        SHOW(flock(own, LOCK_SH | LOCK_NB));
        SHOW(fcntl(own, F_SETLK, &range));
        SHOW(fcntl(own, F_GETLK, &range) == 0 && range.l_pid == getppid());
        range.l_start = 20;
        SHOW(fcntl(own, F_SETLK, &range));
        memset(shared, 'c', 40 * PAGE);
        fflush(stdout);
        _exit(0);
    }
    wait(NULL);
    SHOW(pwrite(file, "written", 7, 2));
    printf("mapped: %.12s\n", shared);
    // Left to a process that still runs at the end, and never synced.
    memset(shared + 50 * PAGE, 'p', PAGE);
    fflush(stdout);
    if (fork() == 0) {
        for (int stream = 0; stream < 3; stream++) close(stream);
        sleep(20);
        _exit(0);
    }
}

static void sizes_and_attributes(void) {
    int file = create("big", "start");
    char text[8] = "";
    SHOW(pwrite(file, "end", 3, 5LL << 30));
    SHOW(pread(file, text, sizeof text, (5LL << 30) - 2));
    SHOW(lseek(file, 1 << 30, SEEK_DATA));
    SHOW(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2));
    describe("big", file);
    SHOW(fsetxattr(file, "user.colour", "red", 3, 0));
    SHOW(getxattr("big", "user.colour", text, sizeof text));
    SHOW(unlink("big"));

    SHOW(write(open("named", O_WRONLY | O_APPEND), ", appended", 10));
    SHOW(link("named", "linked") || symlink("named", "symlink"));
    struct timespec times[2] = {{1, 2}, {-3, 4}};
    struct stat status;
    SHOW(utimensat(AT_FDCWD, "symlink", times, AT_SYMLINK_NOFOLLOW) || lstat("symlink", &status));
    printf("times: %ld %ld\n", status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    umask(0);
    describe("without a umask", create("open to all", ""));
}

// More files than the host may hold open, found again after their folder has moved.
static void many_files(void) {
    char name[32];
    SHOW(mkdir("many", 0750));
    for (int number = 0; number < MANY; number++) {
        sprintf(name, "many/%d", number);
        close(create(name, name));
    }
    SHOW(rename("many", "moved"));
    describe("the first", open("moved/0", O_RDONLY));
    SHOW(rmdir("moved"));
    int removed = 0;
    DIR *folder = opendir("moved");
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        removed += unlinkat(dirfd(folder), entry->d_name, 0) == 0;
    SHOW(removed);
    SHOW(rmdir("moved"));
}

int main(void) {
    sockets_and_fifos();
    files_without_a_name();
    sizes_and_attributes();
    many_files();
    locks_and_mappings();
    return 0;
}
