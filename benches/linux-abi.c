/* LMbench's tests as in Table 6 of the Graphene paper, and a build. The same file runs on the host
 * and in a guest. For each case named on standard input, it prints `CASE CALLS NANOSECONDS`.
 *
 * Arguments: what to divide the number of calls by, and the shell command of the build. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define SELECTED 500
#define PRIVATE_FILE "opened"
#define HOST_FILE "/usr/include/stdio.h"

static char *self, *build_command, byte;
static int zero, null, pair[2], last_selected;
static fd_set selected;
static pid_t own_id, partner;
static volatile sig_atomic_t caught;

static void handler(int number) { caught = number; }

static void reap(pid_t child) {
    int status;
    MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void run(char *const arguments[]) {
    pid_t child = fork();
    if (child == 0)
        _exit(arguments && execv(arguments[0], arguments));
    reap(child);
}

static void null_call(void) { getppid(); }
static void read_byte(void) { MUST(read(zero, &byte, 1) == 1); }
static void write_byte(void) { MUST(write(null, &byte, 1) == 1); }
static void open_private(void) { MUST(close(open(PRIVATE_FILE, O_RDONLY)) == 0); }
static void open_host(void) { MUST(close(open(HOST_FILE, O_RDONLY)) == 0); }
static void fork_exit(void) { run(NULL); }
static void fork_exec(void) { run((char *[]){self, NULL}); }
static void fork_shell(void) { run((char *[]){"/bin/sh", "-c", "\"$0\"", self, NULL}); }
static void build(void) { run((char *[]){"/bin/sh", "-c", build_command, NULL}); }

static void install(void) {
    struct sigaction action = {.sa_handler = handler};
    MUST(sigaction(SIGUSR1, &action, NULL) == 0);
}

static void signal_self(void) {
    caught = 0;
    MUST(kill(own_id, SIGUSR1) == 0 && caught);
}

static void connect_many(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    MUST(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
    MUST(getsockname(listener, (void *)&address, &size) == 0);
    MUST(connect(client, (void *)&address, size) == 0);
    FD_ZERO(&selected);
    for (int count = 0; count < SELECTED; count++) {
        MUST((last_selected = dup(client)) >= 0);
        FD_SET(last_selected, &selected);
    }
}

static void select_many(void) {
    fd_set writable = selected;
    MUST(select(last_selected + 1, NULL, &writable, NULL, &(struct timeval){0}) == SELECTED);
}

static void start_partner(void) {
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    if ((partner = fork()) != 0)
        return;
    close(pair[0]);
    while (read(pair[1], &byte, 1) == 1)
        MUST(write(pair[1], &byte, 1) == 1);
    _exit(0);
}

static void round_trip(void) { MUST(write(pair[0], &byte, 1) == 1 && read(pair[0], &byte, 1) == 1); }

static const struct test {
    const char *name;
    long calls;
    void (*call)(void), (*prepare)(void);
} TESTS[] = {
    {"syscall", 200000, null_call},
    {"read", 100000, read_byte},
    {"write", 100000, write_byte},
    {"open", 10000, open_private},
    {"open-host", 5000, open_host},
    {"select", 1000, select_many, connect_many},
    {"install", 100000, install},
    {"signal", 10000, signal_self, install},
    {"unix", 3000, round_trip, start_partner},
    {"fork", 100, fork_exit},
    {"exec", 40, fork_exec},
    {"shell", 20, fork_shell},
    {"build", 1, build},
};

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void measure(const struct test *test, long divisor) {
    long calls = (test->calls + divisor - 1) / divisor;
    int first_spare = dup(null);
    if (test->prepare)
        test->prepare();
    long long start = now_ns();
    for (long call = 0; call < calls; call++)
        test->call();
    long long elapsed = now_ns() - start;
    /* So that no later fork has these to copy. */
    for (int descriptor = first_spare; descriptor < first_spare + SELECTED + 8; descriptor++)
        close(descriptor);
    if (partner)
        reap(partner), partner = 0;
    printf("%s %ld %lld\n", test->name, calls, elapsed);
    fflush(stdout);
}

int main(int count, char **arguments) {
    /* This is also the program that does nothing, which the others start. */
    if (count < 3)
        return 0;
    self = arguments[0], build_command = arguments[2], own_id = getpid();
    MUST(chdir(getenv("HOME")) == 0 && close(creat(PRIVATE_FILE, 0600)) == 0);
    MUST((zero = open("/dev/zero", O_RDONLY)) >= 0 && (null = open("/dev/null", O_WRONLY)) >= 0);
    char name[32];
    while (scanf("%31s", name) == 1)
        for (size_t index = 0; index < sizeof TESTS / sizeof *TESTS; index++)
            if (strcmp(name, TESTS[index].name) == 0)
                measure(&TESTS[index], atol(arguments[1]));
}
