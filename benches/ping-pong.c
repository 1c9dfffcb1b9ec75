/* The least that a call to another core could cost: `ping-pong CPU CPU`.
 * Two threads hand a count back and forth through shared memory. Each line of input names a case,
 * and is answered with `CASE TRIPS CYCLES`. `cargo xtask bench rpc` runs it on the host. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <x86intrin.h>

#include "time-stamp.h"

/* Some CPUs fetch cache lines in pairs, so each word has two to itself. */
enum { TRIPS = 2000, PLACES = 64, SPACING_BYTES = 128 };

/* How far a line travels depends on its address, so samples take these in turn. */
static struct {
    _Alignas(SPACING_BYTES) _Atomic uint64_t word;
} places[PLACES];

static _Atomic uint64_t *ping_word, *pong_word;
static pthread_barrier_t sample_begins;

static void require(int condition, const char *action) {
    if (!condition) {
        fprintf(stderr, "ping-pong: cannot %s\n", action);
        exit(1);
    }
}

static void pin(const char *cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(atoi(cpu), &set);
    require(sched_setaffinity(0, sizeof set, &set) == 0, "move to its CPU");
}

/* The pause makes it faster: a reader that never rests keeps taking the line from the writer. */
static inline void await(_Atomic uint64_t *word, uint64_t count) {
    while (atomic_load_explicit(word, memory_order_acquire) != count) _mm_pause();
}

static void *answer(void *cpu) {
    pin(cpu);
    for (uint64_t count = 1;;) {
        pthread_barrier_wait(&sample_begins);
        _Atomic uint64_t *ping = ping_word, *pong = pong_word;
        for (int trip = 0; trip < 2 * TRIPS; trip++, count += 2) {
            await(ping, count);
            atomic_store_explicit(pong, count + 1, memory_order_release);
        }
    }
    return NULL;
}

static uint64_t time_trips(void) {
    static uint64_t next_count = 1;
    _Atomic uint64_t *ping = ping_word, *pong = pong_word;
    uint64_t count = next_count, start = time_stamp();
    for (int trip = 0; trip < TRIPS; trip++, count += 2) {
        atomic_store_explicit(ping, count, memory_order_release);
        await(pong, count + 1);
    }
    next_count = count;
    return time_stamp() - start;
}

int main(int count, char **arguments) {
    if (count != 3) {
        fputs("Usage: ping-pong CPU CPU\n", stderr);
        return 2;
    }
    pthread_t other;
    pthread_barrier_init(&sample_begins, NULL, 2);
    require(pthread_create(&other, NULL, answer, arguments[2]) == 0, "start a thread");
    pin(arguments[1]);

    char name[16];
    for (unsigned sample = 0; scanf("%15s", name) == 1; sample++) {
        int has_two = strcmp(name, "two-words") == 0;
        require(has_two || strcmp(name, "one-word") == 0, "time an unknown case");
        ping_word = &places[sample % PLACES].word;
        pong_word = &places[(sample + has_two) % PLACES].word;
        pthread_barrier_wait(&sample_begins);
        /* The first pass waits for the other thread to wake. */
        time_trips();
        printf("%s %d %llu\n", name, TRIPS, (unsigned long long)time_trips());
        fflush(stdout);
    }
    return 0;
}
