// Speaks to the daemon as the first release of hmtt-api does, which programs have linked in. It
// writes a region and a command for the card, and prints whether it was given a ring. With an
// argument, it also counts three events as dropped.
#include "common.h"

#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { HEAD = 0, DROPPED = 256 / 8, FIRST_WORD = 384 / 8 };
enum { THREAD = 0, REGION_BEGIN = 10, REGION_END = 11, CARD_PAUSE = 18 };

static int ask_for_ring(uint32_t *ring_words) {
    struct {
        char version[8];
        uint32_t wish, pid;
        uint64_t ring;
    } request = {"hmtt\0\0\0\1", 0, getpid(), 0};
    const char *name = getenv("HMTT_SOCKET") ?: "hmtt";
    struct sockaddr_un address = {AF_UNIX};
    strcpy(address.sun_path + 1, name);
    int daemon = socket(AF_UNIX, SOCK_DGRAM, 0);
    setsockopt(daemon, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    size_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name);
    assert(sendto(daemon, &request, sizeof request, 0, (void *)&address, length) == sizeof request);

    uint32_t grant[32];
    char control[256];
    struct msghdr answer = {NULL, 0, &(struct iovec){grant, sizeof grant}, 1, control, sizeof control};
    assert(recvmsg(daemon, &answer, 0) == 64);
    *ring_words = grant[2];
    struct cmsghdr *rights = CMSG_NXTHDR(&answer, CMSG_FIRSTHDR(&answer));
    return rights ? *(int *)CMSG_DATA(rights) : -1;
}

int main(int count, char **arguments) {
    uint32_t words;
    int file = ask_for_ring(&words);
    puts(file < 0 ? "refused" : "served");
    if (file < 0) return 0;
    uint64_t *ring = mmap(NULL, 384 + 8 * words + (5 << 20), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    uint64_t records[] = {
        THREAD | (uint64_t)getpid() << 32, 0, REGION_BEGIN | 1 << 24, 0, 'o' | 'l' << 8 | 'd' << 16,
        REGION_END, 0, CARD_PAUSE, 0,
    };
    if (count > 1) ring[DROPPED] = 3;
    memcpy(ring + FIRST_WORD, records, sizeof records);
    __atomic_store_n((uint32_t *)ring + HEAD, sizeof records / 8, __ATOMIC_RELEASE);
}
