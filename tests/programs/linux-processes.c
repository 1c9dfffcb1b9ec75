/* fork, clone, exit and wait. */
#include "children.h"
#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/times.h>

static volatile int global = 1;
static int *volatile nowhere;
static __thread int own = 1;
static char stack[64 << 10] __attribute__((aligned(16)));

static void memory_is_copied_and_open_files_are_shared(void) {
    int *heap = malloc(sizeof *heap), file = fileno(tmpfile());
    pid_t parent = getpid();
    struct gate gate = new_gate();
    *heap = 1;
    pid_t child = CHILD({
        pass_gate(gate);
        CHECK(global == 1 && *heap == 1 && own == 1);
        global = *heap = own = 3;
        CHECK(getppid() == parent && getpid() != parent && gettid() == getpid());
        CHECK(write(file, "abc", 3) == 3 && close(file) == 0);
        _exit(0x107);
    });
    global = *heap = own = 2;
    CHECK(waitpid(child, NULL, WNOHANG) == 0);
    open_gate(gate);
    EXITS(child, 7);
    CHECK(global == 2 && *heap == 2 && own == 2 && lseek(file, 0, SEEK_CUR) == 3);
    FAILS(wait(NULL), ECHILD);
    FAILS(kill(child, 0), ESRCH);
}

static void vfork_lends_the_memory_until_the_child_ends(void) {
    pid_t child = vfork();
    if (child == 0) {
        usleep(5000);
        global = 5;
        _exit(1);
    }
    CHECK(global == 5);
    EXITS(child, 1);
    if ((child = syscall(SYS_fork)) == 0) _exit(2);
    EXITS(child, 2);
}

static int change_things(void *descriptor) {
    global++;
    umask(077);
    return close((long)descriptor) | chdir("/tmp");
}

static int part_and_change_things(void *descriptor) {
    return unshare(CLONE_FILES | CLONE_FS) | change_things(descriptor);
}

static void clone_shares_what_it_is_asked_to(void) {
    static const int choices[] = {0, CLONE_VM, CLONE_FILES, CLONE_FS, CLONE_FILES | CLONE_FS};
    for (int index = 0; index < 5; index++) {
        int flags = choices[index], before = global, descriptor = dup(1), parts = index == 4;
        char directory[16];
        umask(022);
        CHECK(chdir("/") == 0);
        EXITS(clone(parts ? part_and_change_things : change_things, stack + sizeof stack, flags | SIGCHLD,
                    (void *)(long)descriptor),
              0);
        CHECK(global - before == (flags == CLONE_VM));
        CHECK((close(descriptor) != 0) == (flags == CLONE_FILES));
        CHECK((umask(0) == 077) == (flags == CLONE_FS));
        CHECK(!strcmp(getcwd(directory, sizeof directory), flags == CLONE_FS ? "/tmp" : "/"));
    }
    FAILS(clone(change_things, stack + sizeof stack, CLONE_SIGHAND, NULL), EINVAL);
    FAILS(clone(change_things, stack + sizeof stack, CLONE_THREAD | CLONE_VM, NULL), EINVAL);
}

static pid_t clone3(struct clone_args arguments) {
    return syscall(SYS_clone3, &arguments, sizeof arguments);
}

static void clone3_fills_its_words_and_chooses_the_signal(void) {
    int handle = -1, in_parent = 0, in_child = 0;
    mask(SIG_BLOCK, SIGUSR1);
    signal(SIGUSR2, (void (*)(int))abort);
    pid_t child = clone3((struct clone_args){
        .flags = CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CLEAR_SIGHAND,
        .pidfd = (long)&handle,
        .parent_tid = (long)&in_parent,
        .child_tid = (long)&in_child,
        .exit_signal = SIGUSR1,
    });
    if (child == 0) _exit(in_child != getpid() || signal(SIGUSR2, SIG_DFL) != SIG_DFL);
    CHECK(child > 0 && in_parent == child && in_child == 0 && fcntl(handle, F_GETFD) == FD_CLOEXEC);
    CHECK(take(SIGUSR1).si_pid == child);
    FAILS(waitpid(child, NULL, 0), ECHILD);
    CHECK(status_of(child, __WCLONE) == 0);
    FAILS(clone3((struct clone_args){.stack = 4096}), EINVAL);
    FAILS(clone3((struct clone_args){.exit_signal = 65}), EINVAL);
    FAILS(syscall(SYS_clone3, stack, 8), EINVAL);
    FAILS(syscall(SYS_clone3, NULL, 64), EFAULT);

    pid_t grandparent = getpid();
    child = CHILD(if (clone3((struct clone_args){.flags = CLONE_PARENT}) == 0) _exit(getppid() == grandparent));
    EXITS(child, 0);
    int status;
    CHECK(wait(&status) > 0 && status == 1 << 8);
}

static void a_pidfd_follows_one_process(void) {
    struct gate gate = new_gate(), ready = new_gate();
    pid_t child = CHILD(dup2(gate.ends[1], 50), open_gate(ready), sleep_for_ever(NULL));
    int handle = syscall(SYS_pidfd_open, child, 0);
    struct pollfd entry = {handle, POLLIN, 0};
    siginfo_t info;
    pass_gate(ready);
    CHECK(write(syscall(SYS_pidfd_getfd, handle, 50, 0), "", 1) == 1);
    pass_gate(gate);
    CHECK(poll(&entry, 1, 0) == 0);
    FAILS(waitid(P_PIDFD, syscall(SYS_pidfd_open, child, O_NONBLOCK), &info, WEXITED), EAGAIN);
    CHECK(syscall(SYS_pidfd_send_signal, handle, SIGTERM, NULL, 0) == 0 && poll(&entry, 1, -1) == 1);
    CHECK(waitid(P_PIDFD, handle, &info, WEXITED | WNOWAIT) == 0 && kill(child, 0) == 0);
    CHECK(info.si_pid == child && info.si_code == CLD_KILLED && info.si_status == SIGTERM);
    DIES(child, SIGTERM);
    FAILS(syscall(SYS_pidfd_send_signal, handle, 0, NULL, 0), ESRCH);
    FAILS(syscall(SYS_pidfd_send_signal, gate.ends[0], 0, NULL, 0), EBADF);
}

static void sigchld_describes_the_child_and_may_do_away_with_zombies(void) {
    mask(SIG_BLOCK, SIGCHLD);
    pid_t child = CHILD(_exit(9));
    siginfo_t info = take(SIGCHLD);
    CHECK(info.si_pid == child && info.si_code == CLD_EXITED && info.si_status == 9);
    CHECK(info.si_uid == getuid());
    FAILS(waitid(P_ALL, 0, &info, WNOHANG), EINVAL);
    CHECK(waitid(P_ALL, 0, &info, WEXITED) == 0 && info.si_signo == SIGCHLD && info.si_pid == child);

    CHECK(sigaction(SIGCHLD, &(struct sigaction){.sa_flags = SA_NOCLDWAIT}, NULL) == 0);
    CHILD(usleep(2000));
    FAILS(wait(NULL), ECHILD);
    CHECK(is_pending(SIGCHLD));
    signal(SIGCHLD, SIG_IGN);
    CHILD();
    FAILS(wait(NULL), ECHILD);
    CHECK(!is_pending(SIGCHLD));
}

static void a_subreaper_adopts_orphans(void) {
    struct gate gate = new_gate();
    pid_t reaper = getpid();
    int status;
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && prctl(PR_GET_CHILD_SUBREAPER, &status) == 0 && status);
    EXITS(CHILD({
              CHILD({
                  mask(SIG_BLOCK, SIGUSR1);
                  CHECK(prctl(PR_SET_PDEATHSIG, SIGUSR1) == 0);
                  open_gate(gate);
                  take(SIGUSR1);
                  _exit(getppid() == reaper ? 4 : 1);
              });
              pass_gate(gate);
          }),
          0);
    CHECK(wait(&status) > 0 && status == 4 << 8);
}

static void other_orphans_are_nobodys_to_wait_for(void) {
    struct gate gate = new_gate();
    EXITS(CHILD(CHILD(pass_gate(gate))), 0);
    FAILS(wait(NULL), ECHILD);
    open_gate(gate);
}

static void *exit_later(void *first) {
    join(*(pthread_t *)first);
    exit(6);
}

static void *do_nothing(void *unused) { return unused; }

static void *fork_and_wait(void *unused) {
    EXITS(CHILD(CHECK(gettid() == getpid() && own == 1); join(spawn(do_nothing, NULL))), 0);
    return unused;
}

static void a_process_ends_with_all_its_threads(void) {
    static pthread_t first;
    EXITS(CHILD(spawn(sleep_for_ever, NULL), spawn(spin_for_ever, NULL), usleep(5000), exit(5)), 5);
    EXITS(CHILD(first = pthread_self(), spawn(exit_later, &first), syscall(SYS_exit, 1)), 6);
    join(spawn(fork_and_wait, NULL));
}

static void a_crash_or_a_spin_harms_no_other(void) {
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0);
    pid_t spinner = CHILD(spin_for_ever(NULL));
    pid_t caller = CHILD(for (;;) getppid());
    DIES(CHILD(*nowhere = 1), SIGSEGV);
    DIES(CHILD(__builtin_trap()), SIGILL);
    DIES(CHILD(abort()), SIGABRT);
    CHECK(kill(spinner, SIGKILL) == 0 && kill(caller, SIGTERM) == 0);
    DIES(spinner, SIGKILL);
    DIES(caller, SIGTERM);

    struct gate gate = new_gate(), end = new_gate();
    pid_t lender = CHILD(if (vfork() == 0) open_gate(gate), pass_gate(end));
    pass_gate(gate);
    CHECK(kill(lender, SIGTERM) == 0);
    DIES(lender, SIGTERM);
    open_gate(end);
}

static long long total_ms(struct rusage usage) {
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
}

static void cpu_time_passes_to_the_parent(void) {
    struct rusage usage;
    struct tms ticks;
    CHECK(getrusage(RUSAGE_CHILDREN, &usage) == 0 && total_ms(usage) == 0);
    pid_t child = CHILD(EXITS(CHILD(burn_ms(40)), 0));
    CHECK(wait4(child, NULL, 0, &usage) == child && total_ms(usage) >= 30);
    CHECK(getrusage(RUSAGE_CHILDREN, &usage) == 0 && total_ms(usage) >= 30);
    CHECK(times(&ticks) != -1 && ticks.tms_cutime + ticks.tms_cstime >= 2);
}

static void a_child_has_the_fs_base_that_an_instruction_set(void) {
    unsigned long original, inherited;
    long child;
    __asm__ volatile("rdfsbase %0; wrfsbase %3; syscall; rdfsbase %1; wrfsbase %0"
                     : "=&r"(original), "=&r"(inherited), "=a"(child)
                     : "r"(0x1000L), "2"((long)SYS_fork)
                     : "rcx", "r11", "memory");
    if (child == 0) _exit(inherited != 0x1000);
    EXITS(child, 0);
}

int main(void) {
    RUN(memory_is_copied_and_open_files_are_shared);
    RUN(vfork_lends_the_memory_until_the_child_ends);
    RUN(other_orphans_are_nobodys_to_wait_for);
    RUN_APART(clone_shares_what_it_is_asked_to);
    RUN_APART(clone3_fills_its_words_and_chooses_the_signal);
    RUN_APART(a_pidfd_follows_one_process);
    RUN_APART(sigchld_describes_the_child_and_may_do_away_with_zombies);
    RUN_APART(a_subreaper_adopts_orphans);
    RUN_APART(a_process_ends_with_all_its_threads);
    RUN_APART(a_crash_or_a_spin_harms_no_other);
    RUN_APART(cpu_time_passes_to_the_parent);
    RUN_APART(a_child_has_the_fs_base_that_an_instruction_set);
    return 0;
}
