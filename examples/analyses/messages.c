// One end of 100 exchanges over standard input and output. As root, record each end by itself:
//
//     mkfifo replies
//     hmtt record -o client -- ./messages client <replies |
//         hmtt record -o server -- ./messages server >replies
//     hmtt analyze sharing client server
//
// There are 100 requests of 16 bytes and 100 replies of 512. The two captures share a clock, so the
// offset between them is zero, to within the stated error. With `ssh HOST` before the second
// command, they do not.

#include "common.h"
#include <string.h>

enum { EXCHANGES = 100, REQUEST = 16, REPLY = 512 };

static char bytes[REPLY];

static void send(const char *channel, int number, size_t size) {
    hmtt_send(channel, number, size);
    require(fwrite(bytes, size, 1, stdout) == 1 && fflush(stdout) == 0, "write");
}

static void receive(const char *channel, int number, size_t size) {
    require(fread(bytes, size, 1, stdin) == 1, "read");
    hmtt_receive(channel, number, size);
}

int main(int argc, char **argv) {
    if (argc != 2 || (strcmp(argv[1], "client") != 0 && strcmp(argv[1], "server") != 0)) {
        fprintf(stderr, "usage: %s client|server\n", argv[0]);
        return 2;
    }
    for (int number = 0; number < EXCHANGES; number++) {
        if (strcmp(argv[1], "client") == 0) {
            send("requests", number, REQUEST);
            receive("replies", number, REPLY);
        } else {
            receive("requests", number, REQUEST);
            send("replies", number, REPLY);
        }
    }
}
