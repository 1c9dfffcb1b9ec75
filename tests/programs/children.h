/* What the programs about processes share. */
#pragma once
#include "posix.h"
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* Runs the statements in a new process, which then exits with 0. Gives its id. */
#define CHILD(...)                                                                                 \
    ({                                                                                             \
        pid_t forked = fork();                                                                     \
        CHECK(forked >= 0);                                                                        \
        if (forked == 0) {                                                                         \
            __VA_ARGS__;                                                                           \
            _exit(0);                                                                              \
        }                                                                                          \
        forked;                                                                                    \
    })

static inline int status_of(pid_t child, int options) {
    int status;
    CHECK(waitpid(child, &status, options) == child);
    return status;
}

#define EXITS(child, code) CHECK(status_of(child, 0) == (code) << 8)
/* The host may add the bit that says that it dumped core. */
#define DIES(child, signal) CHECK((status_of(child, 0) & ~0x80) == (signal))

/* Gives up root, for the checks that root is spared. */
static inline void drop_privilege(void) { CHECK(geteuid() != 0 || setuid(65534) == 0); }

/* One process waits at it until another opens it. */
struct gate {
    int ends[2];
};

static inline struct gate new_gate(void) {
    struct gate gate;
    CHECK(pipe(gate.ends) == 0);
    return gate;
}

static inline void open_gate(struct gate gate) { CHECK(write(gate.ends[1], "", 1) == 1); }

static inline void pass_gate(struct gate gate) { CHECK(read(gate.ends[0], &(char){0}, 1) == 1); }

static inline void drop_gate(struct gate gate) {
    CHECK(close(gate.ends[0]) == 0 && close(gate.ends[1]) == 0);
}

static inline sigset_t only(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

static inline void mask(int how, int signal) {
    sigset_t set = only(signal);
    CHECK(sigprocmask(how, &set, NULL) == 0);
}

/* Waits for a signal that is blocked. */
static inline siginfo_t take(int signal) {
    sigset_t set = only(signal);
    siginfo_t info;
    CHECK(sigwaitinfo(&set, &info) == signal);
    return info;
}

static inline int is_pending(int signal) {
    sigset_t set;
    CHECK(sigpending(&set) == 0);
    return sigismember(&set, signal);
}

static inline void *shared_page(void) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    return page;
}

static inline void *sleep_for_ever(void *unused) {
    for (;;) pause();
    return unused;
}

static inline void *spin_for_ever(void *unused) {
    for (;;) __asm__ volatile("");
    return unused;
}

static inline long long clock_ms(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static inline void burn_ms(int ms) {
    for (long long end = clock_ms(CLOCK_THREAD_CPUTIME_ID) + ms; clock_ms(CLOCK_THREAD_CPUTIME_ID) < end;) {}
}

/* Runs a test in a process of its own, which it is free to change. */
#define RUN_APART(test) (puts(#test), fflush(stdout), ({ EXITS(CHILD(test()), 0); }))
