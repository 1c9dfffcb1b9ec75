/* Prints what `sower` computes. The macros bring in code that a nested image must refuse. */
#include <caisson/sower.h>
#include <inttypes.h>

#include "check.h"

static __attribute__((noinline)) uint32_t in_immediate(uint32_t value) { return value ^ 0xef010f; }

int main(int count, char **arguments) {
    for (uint64_t seed = count; seed < 20; seed++) {
        uint64_t value;
        CHECK(sower_compute(in_immediate(seed), &value) == CAISSON_OK);
        printf("%" PRIx64 "\n", value);
    }
    if (count > 1) {
        /* Ring 3 gains nothing by it. */
        __asm__ volatile("wrmsr");
#ifdef REAL
        sower_take_over();
#endif
#ifdef DATA
        sower_look_up(NULL);
#endif
    }
}
