/* What only a guest can try, as process 1 and as root. The first argument chooses. */
#include "children.h"
#include <linux/capability.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

static void *open_and_close(void *is_done) {
    while (!*(volatile int *)is_done) {
        int file = open("/tmp/churn", O_CREAT | O_RDWR, 0600);
        CHECK(file >= 0);
        sched_yield();
        CHECK(close(file) == 0);
    }
    return NULL;
}

/* Prints what a leak would change. Children leave by exit, by a signal, and with a thread asleep. */
static void churn(int forks) {
    int is_done = 0, lowest = dup(0);
    struct gate witness = new_gate();
    struct sysinfo machine;
    close(lowest);
    pthread_t opener = spawn(open_and_close, &is_done);
    for (int round = 0; round < forks; round++) {
        pid_t child = CHILD({
            CHECK(open("/tmp/churn", O_CREAT | O_RDWR, 0600) >= 0);
            if (round % 50 == 1) spawn(sleep_for_ever, NULL), sched_yield();
            if (round % 10 == 2) raise(SIGKILL);
        });
        CHECK(status_of(child, 0) == (round % 10 == 2 ? SIGKILL : 0));
    }
    is_done = 1;
    join(opener);
    CHECK(dup(0) == lowest && close(witness.ends[1]) == 0 && read(witness.ends[0], &is_done, 1) == 0);
    CHECK(sysinfo(&machine) == 0 && machine.procs == 1);
    printf("%lu\n", machine.freeram * machine.mem_unit);
}

static void bomb(void) {
    struct { int forks, refusals; } volatile *counts = shared_page();
    struct gate gate = new_gate();
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    CHILD({
        for (pid_t child; (child = fork()) >= 0;) __sync_fetch_and_add(&counts->forks, child > 0);
        CHECK(errno == EAGAIN);
        if (__sync_fetch_and_add(&counts->refusals, 1) == 0) open_gate(gate);
        pause();
    });
    pass_gate(gate);
    while (counts->refusals <= counts->forks) usleep(10000);
    printf("%d processes\n", counts->forks + 2);
    FAILS(fork(), EAGAIN);
    spawn(sleep_for_ever, NULL);
    CHECK(kill(-1, SIGKILL) == 0);
    int ended = 0;
    while (wait(NULL) > 0) ended++;
    CHECK(ended == counts->forks + 1);
    EXITS(CHILD(), 0);
}

static void users(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct utsname names;
    pid_t of_root = CHILD(sleep_for_ever(NULL));
    EXITS(CHILD({
              CHECK(kill(of_root, 0) == 0 && prctl(PR_SET_KEEPCAPS, 1) == 0 && setuid(1000) == 0);
              FAILS(kill(of_root, SIGKILL), EPERM);
              FAILS(prlimit(of_root, RLIMIT_NOFILE, &(struct rlimit){0, 0}, NULL), EPERM);
              FAILS(setpriority(PRIO_PROCESS, of_root, 5), EPERM);
              FAILS(syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, of_root, 0), 0, 0), EPERM);
              CHECK(kill(of_root, SIGCONT) == 0 && kill(-1, SIGKILL) == 0);
              struct __user_cap_data_struct sets[2] = {{1 << CAP_KILL, 1 << CAP_KILL, 0}};
              CHECK(syscall(SYS_capset, &header, sets) == 0 && kill(of_root, SIGTERM) == 0);
          }),
          0);
    DIES(of_root, SIGTERM);
    CHECK(sethostname("other", 5) == 0 && setdomainname("here", 4) == 0 && uname(&names) == 0);
    CHECK(!strcmp(names.nodename, "other") && !strcmp(names.domainname, "here"));
}

static void fill(size_t bytes, int advice) {
    char *start = mmap(NULL, bytes, PROT_WRITE | PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(start, bytes, advice);
    memset(start, 1, bytes);
}

static void hog(void) {
    DIES(CHILD(for (;;) fill(1 << 20, MADV_NORMAL)), SIGKILL);
    /* With large pages it takes few faults. */
    DIES(CHILD(fill(300 << 20, MADV_HUGEPAGE)), SIGKILL);
    EXITS(CHILD(), 0);
}

/* Each of these would read far more holes than the machine has memory. */
static void sparse(void) {
    const long bytes = 256L << 30;
    int file = memfd_create("sparse", 0), access = PROT_READ | PROT_WRITE;
    CHECK(ftruncate(file, bytes) == 0);
    FAILS(mmap(NULL, bytes, access, MAP_SHARED, file, 0), ENOMEM);
    CHECK(ftruncate(file, 4096) == 0);
    char *start = mmap(NULL, bytes, access, MAP_SHARED, file, 0);
    CHECK(start != MAP_FAILED && ftruncate(file, 8192) == 0);
    FAILS(ftruncate(file, bytes), ENOMEM);
    FAILS(pwrite(file, "x", 1, bytes), ENOMEM);
    CHECK(munmap(start, bytes) == 0 && ftruncate(file, bytes) == 0);

    start = mmap(NULL, 2 * bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(start != MAP_FAILED);
    start[0] = 'a', start[bytes] = 'b';
    FAILS(mremap(start, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start + bytes), ENOMEM);
    CHECK(start[0] == 'a' && start[bytes] == 'b');
    CHECK(mremap(start, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, start + bytes) == start + bytes);
    CHECK(start[bytes] == 'a');
}

static int end_at_once(void *unused) { return unused != NULL; }

static void read_status(pid_t process, char text[static 2048]) {
    sprintf(text, "/proc/%d/status", process);
    int length = read(open(text, O_RDONLY), text, 2047);
    CHECK(length > 0);
    text[length] = 0;
}

static void zombie(void) {
    static char stack[64 << 10], before[2048], after[2048];
    int flags = CLONE_FS | CLONE_VM | CLONE_SIGHAND | SIGCHLD;
    pid_t child = clone(end_at_once, stack + sizeof stack, flags, NULL);
    CHECK(child > 0 && waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT) == 0);
    read_status(child, before);
    umask(0123);
    signal(SIGUSR2, SIG_IGN);
    read_status(child, after);
    CHECK(strstr(before, "Umask") && strstr(before, "SigIgn") && !strcmp(before, after));
}

/* Process 1 cannot be stopped, a child's crash is not logged, and the run ends whoever is left. */
static void leave(void) {
    CHECK(getpid() == 1 && getppid() == 0 && raise(SIGSTOP) == 0);
    DIES(CHILD(__builtin_trap()), SIGILL);
    CHILD(spin_for_ever(NULL));
    CHILD(sleep_for_ever(NULL));
    status_of(CHILD(raise(SIGSTOP)), WUNTRACED);
    exit(7);
}

static void want(void) {
    FAILS(syscall(SYS_kexec_load), ENOSYS);
    EXITS(CHILD(syscall(SYS_ptrace), syscall(SYS_kexec_load)), 0);
}

int main(int count, char **words) {
    CHECK(count > 1);
    if (!strcmp(words[1], "churn")) churn(atoi(words[2]));
    if (!strcmp(words[1], "bomb")) bomb();
    if (!strcmp(words[1], "users")) users();
    if (!strcmp(words[1], "hog")) hog();
    if (!strcmp(words[1], "sparse")) sparse();
    if (!strcmp(words[1], "zombie")) zombie();
    if (!strcmp(words[1], "leave")) leave();
    if (!strcmp(words[1], "want")) want();
    return 0;
}
