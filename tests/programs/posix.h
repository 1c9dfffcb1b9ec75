/* What the posix-*.c programs share. */
#pragma once
#define _GNU_SOURCE
#include "check.h"
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define FAILS(call, error) CHECK((errno = 0, (long)(call) == -1 && errno == (error)))

/* Names each step first, so that a hang shows where it is. */
#define RUN(test) (puts(#test), fflush(stdout), test())

static inline pthread_t spawn(void *(*function)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, argument) == 0);
    return thread;
}

static inline void *join(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

static inline long long now_ms(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}
