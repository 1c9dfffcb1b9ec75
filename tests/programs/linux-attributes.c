/* Limits, priorities, capabilities and other things that a process keeps and passes on. */
#include "children.h"
#include <linux/capability.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/personality.h>

/* The host may run this as anyone, so each test first becomes an ordinary user. */
static void become_ordinary(void) {
    if (geteuid() == 0) CHECK(setgid(54321) == 0 && setuid(54321) == 0);
}

static void limits_are_inherited_and_only_fall(void) {
    struct rlimit limit;
    become_ordinary();
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        CHECK(getrlimit(resource, &limit) == 0 && setrlimit(resource, &limit) == 0);
    }
    FAILS(getrlimit(RLIM_NLIMITS, &limit), EINVAL);
    CHECK(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){10, 20}) == 0);
    FAILS(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){10, 21}), EPERM);
    FAILS(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){11, 10}), EINVAL);
    struct gate gate = new_gate();
    pid_t child = CHILD(pass_gate(gate); FAILS(dup(1), EMFILE));
    CHECK(prlimit(child, RLIMIT_MSGQUEUE, NULL, &limit) == 0 && limit.rlim_cur == 10 && limit.rlim_max == 20);
    CHECK(prlimit(child, RLIMIT_NOFILE, &(struct rlimit){3, 3}, NULL) == 0 && dup(1) > 0);
    open_gate(gate);
    EXITS(child, 0);
    CHECK(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}) == 0);
    FAILS(fork(), EAGAIN);
}

static void priorities_are_kept(void) {
    struct sched_param zero = {0}, one = {1};
    struct timespec slice;
    become_ordinary();
    CHECK(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}) == 0 && setrlimit(RLIMIT_RTPRIO, &(struct rlimit){0, 0}) == 0);
    CHECK(setpgid(0, 0) == 0 && setpriority(PRIO_PGRP, 0, 100) == 0 && getpriority(PRIO_PROCESS, 0) == 19);
    FAILS(setpriority(PRIO_PROCESS, 0, 18), EACCES);
    FAILS(getpriority(7, 0), EINVAL);
    CHECK(sched_setscheduler(0, SCHED_BATCH, &zero) == 0 && sched_setparam(0, &zero) == 0);
    FAILS(sched_setparam(0, &one), EINVAL);
    FAILS(sched_setscheduler(0, SCHED_FIFO, &one), EPERM);
    EXITS(CHILD(CHECK(getpriority(PRIO_PGRP, 0) == 19 && sched_getscheduler(0) == SCHED_BATCH)), 0);
    CHECK(sched_getparam(0, &one) == 0 && one.sched_priority == 0);
    CHECK(sched_get_priority_min(SCHED_RR) == 1 && sched_get_priority_max(SCHED_FIFO) == 99);
    CHECK(sched_rr_get_interval(0, &slice) == 0 && slice.tv_sec == 0);
}

static void an_ordinary_user_has_no_capabilities(void) {
    struct __user_cap_header_struct header = {0, 0};
    struct __user_cap_data_struct sets[2];
    become_ordinary();
    CHECK(syscall(SYS_capget, &header, NULL) == 0 && header.version == _LINUX_CAPABILITY_VERSION_3);
    CHECK(syscall(SYS_capget, &header, sets) == 0 && sets[0].permitted == 0 && sets[1].effective == 0);
    CHECK(syscall(SYS_capset, &header, sets) == 0);
    sets[0].permitted = 1 << CAP_KILL;
    FAILS(syscall(SYS_capset, &header, sets), EPERM);
    FAILS(prctl(PR_CAPBSET_DROP, CAP_KILL), EPERM);
    FAILS(prctl(PR_CAPBSET_READ, 1000), EINVAL);
    CHECK(prctl(PR_CAPBSET_READ, CAP_KILL) >= 0);
    FAILS(sethostname("x", 1), EPERM);
    FAILS(setdomainname("x", 1), EPERM);
    CHECK(setfsuid(0) == (int)geteuid() && setfsuid(-1) == (int)geteuid());
    CHECK(setfsgid(getegid() + 1) == (int)getegid() && setfsgid(-1) == (int)getegid());
}

static void switches_are_inherited_or_reset(void) {
    int signal;
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_SET_KEEPCAPS, 1) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGHUP) == 0);
    CHECK(prctl(PR_GET_PDEATHSIG, &signal) == 0 && signal == SIGHUP);
    FAILS(prctl(PR_SET_NO_NEW_PRIVS, 0, 0, 0, 0), EINVAL);
    FAILS(prctl(PR_SET_DUMPABLE, 2), EINVAL);
    /* One of the few that a container's filter allows. */
    CHECK(personality(UNAME26) != -1);
    EXITS(CHILD({
              CHECK(prctl(PR_GET_DUMPABLE) == 0 && prctl(PR_GET_KEEPCAPS) == 1);
              CHECK(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 && personality(0xffffffff) == UNAME26);
              CHECK(prctl(PR_GET_PDEATHSIG, &signal) == 0 && signal == 0);
          }),
          0);
}

int main(void) {
    RUN_APART(limits_are_inherited_and_only_fall);
    RUN_APART(priorities_are_kept);
    RUN_APART(an_ordinary_user_has_no_capabilities);
    RUN_APART(switches_are_inherited_or_reset);
    return 0;
}
