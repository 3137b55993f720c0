// Causes DMA whose place in physical memory can be checked without the hooks.
//
// `dma work` reads from an NVMe disk, and sends two frames from one e1000 to another.
// `dma watch CMD` runs CMD while keeping the frames' buffers alive. It then copies the physical
// ranges that its input names to the file `memory`.
#define _GNU_SOURCE
#undef NDEBUG
#include <arpa/inet.h>
#include <assert.h>
#include <elf.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 16, SECTOR = 0x12340, EXPERIMENT = 0x88b5 };

static void read_disk(void) {
    int disk, pagemap = open("/proc/self/pagemap", O_RDONLY);
    while ((disk = open("/dev/nvme0n1", O_RDONLY | O_DIRECT)) < 0) usleep(10000);
    char *buffer = mmap(NULL, (1 + PAGES) * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    // In a jumbled order, so that the large read needs a list.
    for (int i = 0; i <= PAGES; i++) buffer[i * 5 % (1 + PAGES) * PAGE] = 1;
    assert(pread(disk, buffer, PAGE, SECTOR * 512) == PAGE);
    assert(pread(disk, buffer + PAGE, PAGES * PAGE, 0) == PAGES * PAGE);
    for (int i = 0; i <= PAGES; i++) {
        uint64_t entry;
        assert(pread(pagemap, &entry, 8, ((uintptr_t)buffer / PAGE + i) * 8) == 8);
        printf("page %lu\n", (uint64_t)(entry << 9 >> 9) * PAGE);
    }
}

// Returns the interface's number.
static int set_link(int sock, const char *path, short flags) {
    struct ifreq request = {.ifr_flags = flags};
    strcpy(request.ifr_name, basename(path));
    assert(ioctl(sock, SIOCSIFFLAGS, &request) == 0);
    while (flags && ioctl(sock, SIOCGIFFLAGS, &request) == 0 && !(request.ifr_flags & IFF_RUNNING))
        usleep(10000);
    return if_nametoindex(request.ifr_name);
}

static void send_frames(void) {
    glob_t cards;
    assert(glob("/sys/bus/pci/drivers/e1000/*/net/*", 0, NULL, &cards) == 0 && cards.gl_pathc == 2);
    int sock = socket(AF_PACKET, SOCK_DGRAM, htons(EXPERIMENT));
    set_link(sock, cards.gl_pathv[1], IFF_UP);
    struct sockaddr_ll to = {.sll_family = AF_PACKET, .sll_protocol = htons(EXPERIMENT), .sll_halen = 6};
    to.sll_ifindex = set_link(sock, cards.gl_pathv[0], IFF_UP);
    memset(to.sll_addr, 0xff, 6);
    // The driver copies a short frame out of its buffer, and hands a long one over with it.
    char frame[1000];
    for (int length = 100; length <= 1000; length += 900) {
        memset(frame, length == 100 ? 'S' : 'L', length);
        assert(sendto(sock, frame, length, 0, (struct sockaddr *)&to, sizeof to) == length);
        assert(recv(sock, frame, sizeof frame, 0) == length);
    }
    set_link(sock, cards.gl_pathv[0], 0);
}

static void copy_memory(void) {
    int core = open("/proc/kcore", O_RDONLY);
    Elf64_Ehdr header;
    Elf64_Phdr parts[64];
    assert(read(core, &header, sizeof header) > 0 && header.e_phnum <= 64);
    assert(pread(core, parts, sizeof parts, header.e_phoff) > 0);
    FILE *copy = fopen("memory", "w");
    static char bytes[1 << 20];
    for (uint64_t paddr, size; scanf("%lu %lu", &paddr, &size) == 2;) {
        Elf64_Phdr *part = parts;
        while (part->p_type != PT_LOAD || part->p_paddr == -1ul || paddr - part->p_paddr >= part->p_memsz)
            assert(++part < parts + header.e_phnum);
        assert(size <= sizeof bytes);
        assert(pread(core, bytes, size, part->p_offset + paddr - part->p_paddr) == (ssize_t)size);
        fwrite(bytes, 1, size, copy);
    }
    assert(fclose(copy) == 0);
}

int main(int argc, char **argv) {
    if (argc == 2) {
        assert(system("modprobe -a nvme e1000") == 0);
        read_disk();
        send_frames();
        return 0;
    }
    assert(socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL)) >= 0 && system(argv[2]) == 0);
    // The host reads the capture while this guest, which caches its writes, still runs.
    sync();
    glob_t groups = {0};
    glob("/sys/bus/pci/drivers/*/*/iommu_group", 0, NULL, &groups);
    printf("iommu %d\nrecorded\n", groups.gl_pathc > 0);
    fflush(stdout);
    copy_memory();
}
