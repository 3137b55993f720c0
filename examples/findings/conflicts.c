// Mixes 24 channels that each begin on a huge page, so that their samples of one moment share a cache set.

#include "common.h"

enum { CHANNELS = 24, SAMPLES = 60000, PADDING = 4096 + 64 };

static APART long mix(long *const *channels) {
    long loudest = 0;
    for (int sample = 0; sample < SAMPLES; sample++) {
        long sum = 0;
        for (int channel = 0; channel < CHANNELS; channel++) sum += channels[channel][sample];
        if (sum > loudest) loudest = sum;
    }
    return loudest;
}

int main(int argc, char **argv) {
    long *channels[CHANNELS], sum = 0;
    for (int channel = 0; channel < CHANNELS; channel++) {
        char *memory = aligned_alloc(HUGE_PAGE, HUGE_PAGE);
        madvise(memory, HUGE_PAGE, MADV_HUGEPAGE);
        channels[channel] = (long *)(memory + (is_fixed(argc, argv) ? channel * PADDING : 0));
        for (int sample = 0; sample < SAMPLES; sample++) channels[channel][sample] = sample ^ channel;
    }
    for (int round = rounds(1); round > 0; round--, keep(channels)) sum += mix(channels);
    printf("%ld\n", sum);
}
