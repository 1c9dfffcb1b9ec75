/* Threads sleep and read the clocks until standard input ends, and fail if time goes back or a sleep
 * ends early. Each byte of input is answered once every thread has woken again, with the longest
 * step of the monotonic clock since the last answer and the real time, in milliseconds.
 * With an argument, one more thread reads the clocks without sleeping. */
#include "posix.h"
#include <poll.h>
#include <stdatomic.h>

#define SECOND_NS 1000000000LL
#define MILLISECOND_NS 1000000LL
#define SLEEP_MS 20

enum { RELATIVE, UNTIL_MONOTONIC, UNTIL_REAL, CONDITION, POLL, SLEEPERS };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long long last_monotonic_ns, last_real_ns, longest_step_ns;
static atomic_long wakings[SLEEPERS];

static long long now_ns(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static struct timespec timespec_of(long long ns) {
    return (struct timespec){ns / SECOND_NS, ns % SECOND_NS};
}

/* The lock orders the readings of all threads. */
static void read_clocks(void) {
    CHECK(pthread_mutex_lock(&lock) == 0);
    long long monotonic_ns = now_ns(CLOCK_MONOTONIC), real_ns = now_ns(CLOCK_REALTIME);
    CHECK(monotonic_ns >= last_monotonic_ns);
    CHECK(real_ns >= last_real_ns);
    if (monotonic_ns - last_monotonic_ns > longest_step_ns) {
        longest_step_ns = monotonic_ns - last_monotonic_ns;
    }
    last_monotonic_ns = monotonic_ns;
    last_real_ns = real_ns;
    CHECK(pthread_mutex_unlock(&lock) == 0);
}

static void await_nothing(const struct timespec *deadline) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    int error = pthread_mutex_lock(&mutex);
    while (error == 0) {
        error = pthread_cond_timedwait(&never, &mutex, deadline);
    }
    CHECK(error == ETIMEDOUT && pthread_mutex_unlock(&mutex) == 0);
}

static void *sleep_again_and_again(void *argument) {
    long way = (long)argument;
    clockid_t clock = way == UNTIL_REAL || way == CONDITION ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    for (;;) {
        long long end_ns = now_ns(clock) + SLEEP_MS * MILLISECOND_NS;
        struct timespec length = timespec_of(SLEEP_MS * MILLISECOND_NS), end = timespec_of(end_ns);
        if (way == RELATIVE) {
            CHECK(nanosleep(&length, NULL) == 0);
        } else if (way == CONDITION) {
            await_nothing(&end);
        } else if (way == POLL) {
            CHECK(poll(NULL, 0, SLEEP_MS) == 0);
        } else {
            CHECK(clock_nanosleep(clock, TIMER_ABSTIME, &end, NULL) == 0);
        }
        CHECK(now_ns(clock) >= end_ns);
        read_clocks();
        wakings[way]++;
    }
}

static void *spin(void *unused) {
    for (;;) {
        read_clocks();
        /* Mostly outside the lock, so that the sleepers can have it. */
        for (volatile int turns = 0; turns < 10000; turns++) {}
    }
    return unused;
}

int main(int count, char **arguments) {
    (void)arguments;
    last_monotonic_ns = now_ns(CLOCK_MONOTONIC);
    for (long way = 0; way < SLEEPERS; way++) {
        spawn(sleep_again_and_again, (void *)way);
    }
    if (count > 1) {
        spawn(spin, NULL);
    }
    while (getchar() != EOF) {
        for (int way = 0; way < SLEEPERS; way++) {
            /* The sleep that is under way, and a whole one after it. */
            for (long before = wakings[way]; wakings[way] < before + 2;) {
                usleep(SLEEP_MS * 1000 / 4);
            }
        }
        CHECK(pthread_mutex_lock(&lock) == 0);
        printf("%lld %lld\n", longest_step_ns / MILLISECOND_NS, last_real_ns / MILLISECOND_NS);
        longest_step_ns = 0;
        CHECK(fflush(stdout) == 0 && pthread_mutex_unlock(&lock) == 0);
    }
    return 0;
}
