/* A switch between two Linux threads. `cargo xtask bench switch` runs it on one CPU of the host.
 * The threads hand a turn back and forth, as those of switch/ do. Each line of input names a case,
 * and is answered with `CASE SWITCHES CYCLES`. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "time-stamp.h"

/* The first pass refills the caches and predictors, and the last is the sample. */
enum { TRIPS = 500, PASSES = 2 };
enum { MAIN, PARTNER };

static _Atomic uint32_t turn = MAIN;
static int blocks;

static void require(int condition, const char *action) {
    if (!condition) {
        fprintf(stderr, "switch: cannot %s\n", action);
        exit(1);
    }
}

static void give_turn(uint32_t thread) {
    atomic_store_explicit(&turn, thread, memory_order_release);
    if (blocks) syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
}

static void await_turn(uint32_t thread) {
    while (atomic_load_explicit(&turn, memory_order_acquire) != thread) {
        if (blocks) syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !thread, NULL);
        else sched_yield();
    }
}

static void *partner(void *unused) {
    for (int trip = 0; trip < PASSES * TRIPS; trip++) {
        await_turn(PARTNER);
        give_turn(MAIN);
    }
    return unused;
}

static uint64_t time_trips(void) {
    uint64_t start = time_stamp();
    for (int trip = 0; trip < TRIPS; trip++) {
        give_turn(PARTNER);
        await_turn(MAIN);
    }
    return time_stamp() - start;
}

int main(void) {
    char name[16];
    while (scanf("%15s", name) == 1) {
        blocks = strcmp(name, "block") == 0;
        require(blocks || strcmp(name, "yield") == 0, "time an unknown case");
        pthread_t other;
        require(pthread_create(&other, NULL, partner, NULL) == 0, "start a thread");
        uint64_t cycles = 0;
        for (int pass = 0; pass < PASSES; pass++) cycles = time_trips();
        require(pthread_join(other, NULL) == 0, "join a thread");
        printf("%s %d %llu\n", name, 2 * TRIPS, (unsigned long long)cycles);
        fflush(stdout);
    }
    return 0;
}
