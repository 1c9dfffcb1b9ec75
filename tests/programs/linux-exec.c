/* execve, execveat and posix_spawn. The program runs itself, with a role as its first argument. */
#include "children.h"
#include <spawn.h>
#include <sys/stat.h>
#include <sys/time.h>

static char *self;

static void handler(int signal) { (void)signal; }

static void become(const char *role) {
    char id[16];
    sprintf(id, "%d", getpid());
    execve(self, (char *[]){"other name", (char *)role, id, "", NULL}, (char *[]){"A=b", NULL});
    CHECK(!"execve returned");
}

static int play(int count, char **words) {
    if (!strcmp(words[1], "exit")) return 42;
    if (!strcmp(words[1], "spawned")) return getpgrp() != getpid() || write(9, "x", 1) != 1;
    CHECK(count == 4 && !strcmp(words[0], "other name") && !*words[3]);
    CHECK(!strcmp(environ[0], "A=b") && !environ[1]);
    CHECK(atoi(words[2]) == getpid() && gettid() == getpid());
    if (!strcmp(words[1], "wait")) open_gate((struct gate){{-1, 20}}), sleep_for_ever(NULL);
    if (!strcmp(words[1], "inherit")) {
        struct itimerval alarm;
        struct rlimit limit;
        stack_t stack;
        char directory[16];
        CHECK(fcntl(20, F_GETFD) == 0);
        FAILS(fcntl(21, F_GETFD), EBADF);
        CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
        CHECK(is_pending(SIGHUP) && sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_DISABLE);
        CHECK(getitimer(ITIMER_REAL, &alarm) == 0 && alarm.it_value.tv_sec > 0);
        FAILS(syscall(SYS_timer_delete, 0), EINVAL);
        CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 77);
        CHECK(umask(0) == 027 && !strcmp(getcwd(directory, sizeof directory), "/tmp"));
        CHECK(wait(NULL) > 0);
    }
    return 0;
}

static void some_things_last_and_others_do_not(void) {
    static char stack[64 << 10];
    int timer;
    CHECK(dup2(1, 20) == 20 && dup3(1, 21, O_CLOEXEC) == 21 && chdir("/tmp") == 0);
    signal(SIGUSR1, handler);
    signal(SIGUSR2, SIG_IGN);
    mask(SIG_BLOCK, SIGHUP);
    raise(SIGHUP);
    CHECK(sigaltstack(&(stack_t){stack, 0, sizeof stack}, NULL) == 0);
    alarm(1000);
    CHECK(syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, &timer) == 0 && timer == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){77, 77}) == 0);
    umask(027);
    CHILD();
    become("inherit");
}

static void *become_from_thread(void *role) {
    become(role);
    return NULL;
}

static void any_thread_may_exec_and_the_others_end(void) {
    spawn(sleep_for_ever, NULL);
    spawn(spin_for_ever, NULL);
    spawn(become_from_thread, "plain");
    spawn(become_from_thread, "plain");
    sleep_for_ever(NULL);
}

static void after_vfork_the_parent_goes_on_with_its_own_memory(void) {
    struct gate gate = new_gate();
    CHECK(dup2(gate.ends[1], 20) == 20);
    pid_t child = vfork();
    if (child == 0) become("wait");
    pass_gate(gate);
    FAILS(setpgid(child, child), EACCES);
    CHECK(kill(child, SIGINT) == 0);
    DIES(child, SIGINT);
}

static void posix_spawn_applies_its_actions_and_reports_errors(void) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    struct gate gate = new_gate();
    char *words[] = {self, "spawned", NULL};
    pid_t child;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, gate.ends[1], 9);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    CHECK(posix_spawn(&child, self, &actions, &attributes, words, environ) == 0);
    pass_gate(gate);
    EXITS(child, 0);
    CHECK(posix_spawn(&child, "/no/such/program", NULL, NULL, words, environ) == ENOENT);
    FAILS(wait(NULL), ECHILD);
    CHECK(system("exit 3") == 3 << 8);
}

static void a_program_may_be_named_by_a_descriptor(void) {
    char *words[] = {"name", "exit", NULL};
    EXITS(CHILD(fexecve(open(self, O_RDONLY | O_CLOEXEC), words, environ)), 42);
    EXITS(CHILD(syscall(SYS_execveat, open("/", O_PATH), self + 1, words, NULL, 0)), 42);
    FAILS(syscall(SYS_execveat, 99, "name", words, NULL, 0), EBADF);
    FAILS(syscall(SYS_execveat, AT_FDCWD, self, words, NULL, 1), EINVAL);
}

static void a_failure_leaves_the_caller_as_it_was(void) {
    static char huge[200 << 10];
    char path[] = "/tmp/exec-XXXXXX", *words[] = {"name", NULL};
    int file = mkstemp(path);
    CHECK(write(file, "rubbish", 7) == 7 && close(file) == 0 && dup3(1, 21, O_CLOEXEC) == 21);
    FAILS(execv(path, words), EACCES);
    CHECK(chmod(path, 0700) == 0);
    FAILS(execv(path, words), ENOEXEC);
    CHECK(unlink(path) == 0 && symlink(self, path) == 0);
    FAILS(syscall(SYS_execveat, AT_FDCWD, path, words, NULL, AT_SYMLINK_NOFOLLOW), ELOOP);
    CHECK(unlink(path) == 0);
    FAILS(execv(path, words), ENOENT);
    FAILS(execv("", words), ENOENT);
    FAILS(execv("/tmp", words), EACCES);
    FAILS(syscall(SYS_execve, self, 8, NULL), EFAULT);
    memset(huge, 'x', sizeof huge - 1);
    FAILS(execv(self, ((char *[]){huge, NULL})), E2BIG);
    CHECK(fcntl(21, F_GETFD) == FD_CLOEXEC);
}

int main(int count, char **words) {
    if (count > 1) return play(count, words);
    CHECK((self = realpath(words[0], NULL)));
    signal(SIGINT, SIG_DFL);
    RUN_APART(some_things_last_and_others_do_not);
    RUN_APART(any_thread_may_exec_and_the_others_end);
    RUN_APART(after_vfork_the_parent_goes_on_with_its_own_memory);
    RUN_APART(posix_spawn_applies_its_actions_and_reports_errors);
    RUN_APART(a_program_may_be_named_by_a_descriptor);
    RUN_APART(a_failure_leaves_the_caller_as_it_was);
    become("plain");
}
