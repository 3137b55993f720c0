// Plays the kernel of a hybrid CPU to hmtt-api, by standing where the shim would check its calls.
// Between two readings the thread spends 300 ns on a big core and 700 ns on a small one.
#include "common.h"

#include <hmtt.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

enum { BIG = 4, SMALL = 10, FIRST_FILE = 900 };

static uint64_t readings[SMALL + 1];

long hmtt_shim_call(long number, const long *argument) {
    if (number == SYS_perf_event_open) {
        struct perf_event_attr *event = (void *)argument[0];
        int kind = event->config >> PERF_PMU_TYPE_SHIFT;
        assert(event->type == PERF_TYPE_HARDWARE && (kind == BIG || kind == SMALL));
        int is_known = (uint32_t)event->config == PERF_COUNT_HW_INSTRUCTIONS || kind == BIG;
        return is_known ? FIRST_FILE + kind : -ENOENT;
    }
    long kind = argument[0] - FIRST_FILE;
    if (kind != BIG && kind != SMALL) {
        long result = syscall(number, argument[0], argument[1], argument[2], argument[3], argument[4], argument[5]);
        return result == -1 ? -errno : result;
    }
    if (number == SYS_ioctl) *(uint64_t *)argument[2] = kind;
    if (number == SYS_read) {
        uint64_t turn = ++readings[kind], running = turn * (kind == BIG ? 300 : 700);
        memcpy((void *)argument[1], (uint64_t[]){running * (kind == BIG ? 3 : 1), turn * 1000, running}, 24);
        return 24;
    }
    return number == SYS_fcntl ? -EINVAL : 0;
}

int main(void) {
    hmtt_region_begin("step");
    hmtt_region_end();
}
