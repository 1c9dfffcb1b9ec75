/* Groups, sessions, stopping, and signals between processes. */
#include "children.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#define STOPPED_BY(signal) ((signal) << 8 | 0x7f)
#define CONTINUED 0xffff

static void groups_and_sessions_follow_their_rules(void) {
    pid_t own = getpid();
    CHECK(getpgrp() != own && setsid() == own && getsid(0) == own && getpgid(0) == own);
    FAILS(setsid(), EPERM);
    FAILS(setpgid(0, 0), EPERM);
    pid_t first = CHILD(sleep_for_ever(NULL)), second = CHILD(sleep_for_ever(NULL));
    pid_t bystander = CHILD(sleep_for_ever(NULL));
    CHECK(getpgid(first) == own && getsid(first) == own);
    FAILS(setpgid(second, first), EPERM);
    FAILS(setpgid(first, -1), EINVAL);
    FAILS(setpgid(getppid(), 0), ESRCH);
    CHECK(setpgid(first, 0) == 0 && setpgid(second, first) == 0 && getpgid(second) == first);
    CHECK(kill(-first, SIGTERM) == 0);
    CHECK(waitpid(-first, NULL, 0) + waitpid(-first, NULL, 0) == first + second);
    FAILS(waitpid(-first, NULL, 0), ECHILD);
    FAILS(kill(-first, 0), ESRCH);
    CHECK(waitpid(0, NULL, WNOHANG) == 0);
    mask(SIG_BLOCK, SIGUSR1);
    CHECK(kill(0, SIGUSR1) == 0 && is_pending(SIGUSR1));
    DIES(bystander, SIGUSR1);
}

static void *count_for_ever(void *counter) {
    for (;;) ++*(volatile long *)counter;
    return NULL;
}

static void a_stop_halts_every_thread_until_it_is_continued(void) {
    volatile long *counter = shared_page();
    mask(SIG_BLOCK, SIGCHLD);
    pid_t child = CHILD(spawn(count_for_ever, (void *)counter), sleep_for_ever(NULL));
    while (*counter == 0) usleep(1000);
    CHECK(kill(child, SIGSTOP) == 0);
    siginfo_t info = take(SIGCHLD);
    CHECK(info.si_code == CLD_STOPPED && info.si_status == SIGSTOP);
    CHECK(waitpid(child, NULL, WNOHANG) == 0 && status_of(child, WUNTRACED) == STOPPED_BY(SIGSTOP));
    long before = *counter;
    usleep(20000);
    CHECK(*counter == before && waitpid(child, NULL, WNOHANG | WUNTRACED) == 0);
    CHECK(kill(child, SIGCONT) == 0 && status_of(child, WCONTINUED) == CONTINUED);
    CHECK(take(SIGCHLD).si_code == CLD_CONTINUED);
    while (*counter == before) usleep(1000);

    CHECK(sigaction(SIGCHLD, &(struct sigaction){.sa_flags = SA_NOCLDSTOP}, NULL) == 0);
    CHECK(kill(child, SIGSTOP) == 0 && status_of(child, WUNTRACED) == STOPPED_BY(SIGSTOP));
    CHECK(!is_pending(SIGCHLD) && kill(child, SIGTERM) == 0);
    usleep(5000);
    CHECK(waitpid(child, NULL, WNOHANG) == 0 && kill(child, SIGCONT) == 0);
    DIES(child, SIGTERM);

    child = CHILD(raise(SIGSTOP), _exit(1));
    CHECK(status_of(child, WUNTRACED) == STOPPED_BY(SIGSTOP) && kill(child, SIGKILL) == 0);
    DIES(child, SIGKILL);
}

static void a_call_goes_on_after_a_stop(void) {
    struct gate gate = new_gate();
    pid_t child = CHILD(CHECK(usleep(20000) == 0); pass_gate(gate));
    for (int round = 0; round < 3; round++) {
        usleep(10000);
        CHECK(kill(child, SIGSTOP) == 0 && status_of(child, WUNTRACED) == STOPPED_BY(SIGSTOP));
        CHECK(kill(child, SIGCONT) == 0);
    }
    open_gate(gate);
    EXITS(child, 0);
    FAILS(syscall(SYS_restart_syscall), EINTR);
}

static void only_a_group_that_a_shell_could_continue_stops_for_the_terminal(void) {
    CHECK(setsid() > 0);
    signal(SIGTSTP, SIG_DFL);
    EXITS(CHILD(raise(SIGTSTP)), 0);
    pid_t child = CHILD({
        CHECK(setpgid(0, 0) == 0);
        mask(SIG_BLOCK, SIGTSTP);
        CHECK(raise(SIGTSTP) == 0 && raise(SIGCONT) == 0 && !is_pending(SIGTSTP));
        raise(SIGTSTP);
        mask(SIG_UNBLOCK, SIGTSTP);
    });
    CHECK(status_of(child, WUNTRACED) == STOPPED_BY(SIGTSTP) && kill(child, SIGCONT) == 0);
    EXITS(child, 0);
}

static void a_stopped_group_that_is_orphaned_is_hung_up(void) {
    int status;
    signal(SIGHUP, SIG_DFL);
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    EXITS(CHILD(setsid(), status_of(CHILD(setpgid(0, 0), raise(SIGSTOP)), WUNTRACED)), 0);
    CHECK(wait(&status) > 0 && status == SIGHUP);
}

static void the_foreground_is_hung_up_when_its_session_leader_ends(void) {
    int status, master = posix_openpt(O_RDWR | O_NOCTTY);
    signal(SIGHUP, SIG_DFL);
    CHECK(master >= 0 && unlockpt(master) == 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    EXITS(CHILD(setsid(), open(ptsname(master), O_RDWR), CHILD(alarm(20), pause())), 0);
    CHECK(wait(&status) > 0 && status == SIGHUP);
}

static void a_signal_names_its_sender_and_carries_a_value(void) {
    pid_t parent = getpid();
    mask(SIG_BLOCK, SIGRTMIN);
    pid_t child = CHILD({
        CHECK(!is_pending(SIGRTMIN) && kill(parent, SIGRTMIN) == 0);
        CHECK(sigqueue(parent, SIGRTMIN, (union sigval){7}) == 0);
        FAILS(syscall(SYS_rt_sigqueueinfo, parent, SIGRTMIN, &(siginfo_t){.si_code = SI_USER}), EPERM);
        FAILS(tgkill(getpid(), parent, SIGRTMIN), ESRCH);
        CHECK(tgkill(parent, parent, SIGRTMIN) == 0);
    });
    EXITS(child, 0);
    CHECK(take(SIGRTMIN).si_pid == child);
    siginfo_t info = take(SIGRTMIN);
    CHECK(info.si_code == SI_USER && info.si_pid == child && info.si_uid == getuid());
    CHECK(take(SIGRTMIN).si_value.sival_int == 7);
}

static void a_signalfd_gives_its_readers_signals(void) {
    sigset_t set = only(SIGUSR1);
    struct signalfd_siginfo records[2];
    struct epoll_event event = {.events = EPOLLIN};
    int file = signalfd(-1, &set, SFD_NONBLOCK), epoll = epoll_create1(0);
    mask(SIG_BLOCK, SIGUSR1);
    mask(SIG_BLOCK, SIGCHLD);
    FAILS(read(file, records, sizeof records), EAGAIN);
    FAILS(read(file, records, 8), EINVAL);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, file, &event) == 0);
    pid_t child = CHILD(usleep(5000), sigqueue(getppid(), SIGUSR1, (union sigval){5}), _exit(3));
    CHECK(epoll_wait(epoll, &event, 1, -1) == 1);
    EXITS(child, 3);
    sigaddset(&set, SIGCHLD);
    CHECK(syscall(SYS_signalfd, file, &set, 8) == file);
    CHECK(read(file, records, sizeof records) == sizeof records);
    CHECK(records[0].ssi_signo == SIGUSR1 && records[0].ssi_int == 5 && records[0].ssi_code == SI_QUEUE);
    CHECK(records[1].ssi_signo == SIGCHLD && (pid_t)records[1].ssi_pid == child && records[1].ssi_status == 3);
    FAILS(signalfd(epoll, &set, 0), EINVAL);

    child = CHILD(CHECK(poll(&(struct pollfd){file, POLLIN, 0}, 1, -1) == 1));
    CHECK(kill(child, SIGUSR1) == 0);
    EXITS(child, 0);
}

static stack_t seen;

static void look_at_stack(int signal) { sigaltstack(NULL, &seen), (void)signal; }

static void an_alternate_stack_may_disarm_itself(void) {
    enum { AUTODISARM = (int)(1U << 31) };
    static char stack[64 << 10];
    CHECK(sigaltstack(&(stack_t){stack, AUTODISARM, sizeof stack}, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = look_at_stack, .sa_flags = SA_ONSTACK}, NULL) == 0);
    CHECK(raise(SIGUSR1) == 0 && seen.ss_flags == SS_DISABLE);
    CHECK(sigaltstack(NULL, &seen) == 0 && seen.ss_flags == AUTODISARM && seen.ss_sp == stack);
}

int main(void) {
    RUN_APART(groups_and_sessions_follow_their_rules);
    RUN_APART(a_stop_halts_every_thread_until_it_is_continued);
    RUN_APART(a_call_goes_on_after_a_stop);
    RUN_APART(only_a_group_that_a_shell_could_continue_stops_for_the_terminal);
    RUN_APART(a_stopped_group_that_is_orphaned_is_hung_up);
    RUN_APART(the_foreground_is_hung_up_when_its_session_leader_ends);
    RUN_APART(a_signal_names_its_sender_and_carries_a_value);
    RUN_APART(a_signalfd_gives_its_readers_signals);
    RUN_APART(an_alternate_stack_may_disarm_itself);
    return 0;
}
