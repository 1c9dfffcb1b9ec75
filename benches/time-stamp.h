/* The clock of the baselines on the host. The fences keep other work from overlapping the read. */
#include <stdint.h>
#include <x86intrin.h>

static uint64_t time_stamp(void) {
    _mm_lfence();
    uint64_t cycles = __rdtsc();
    _mm_lfence();
    return cycles;
}
