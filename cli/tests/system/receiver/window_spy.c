// Preloaded into hmtt, it plays the card's part: it sees which line of the command window is read
// first, and says so on standard error.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LINE = 64, PAGE = 4096 };

static char *window;

static void on_read(int number, siginfo_t *fault, void *context) {
    (void)context;
    dprintf(STDERR_FILENO, "the card sees line %td\n", ((char *)fault->si_addr - window) / LINE);
    mprotect(window, PAGE, PROT_READ);
    signal(number, SIG_DFL);
}

void *mmap64(void *address, size_t size, int protection, int flags, int file, off64_t offset) {
    if (offset != COMMAND_WINDOW) return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_read, .sa_flags = SA_SIGINFO}, NULL);
    return window = (void *)syscall(SYS_mmap, address, size, PROT_NONE, flags, file, offset);
}
