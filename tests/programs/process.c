/* Does the one thing that its first argument names, for tests of how a run goes and ends. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

enum { PAGE_BYTES = 4096 };

extern char **environ;

static volatile sig_atomic_t terminations;

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

static void count_termination(int signal) {
    (void)signal;
    terminations++;
}

static void wait_for_termination(void) {
    sigset_t blocked, unblocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_BLOCK, &blocked, &unblocked);
    signal(SIGTERM, count_termination);
    say("waiting");
    while (!terminations)
        sigsuspend(&unblocked);
    say("handled");
}

static void copy_input(void) {
    static char buffer[10000];
    for (size_t length; (length = fread(buffer, 1, sizeof buffer, stdin));)
        CHECK(fwrite(buffer, 1, length, stdout) == length);
    CHECK(!ferror(stdin));
}

/* Uses a page of stack at each of `depth` levels, and counts the levels that kept their page. */
static long descend(long depth) {
    volatile long page[PAGE_BYTES / sizeof(long)];
    page[depth % 8] = depth;
    long below = depth > 1 ? descend(depth - 1) : 0;
    return below + (page[depth % 8] == depth);
}

static void touch(size_t bytes) {
    volatile size_t *memory = malloc(bytes);
    CHECK(memory);
    size_t words = bytes / sizeof *memory, stride = PAGE_BYTES / sizeof *memory;
    for (size_t at = 0; at < words; at += stride)
        memory[at] = at;
    for (size_t at = 0; at < words; at += stride)
        CHECK(memory[at] == at);
    say("touched");
}

static void ask_in_vain(size_t bytes) {
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mapped == MAP_FAILED && errno == ENOMEM);
    say("refused");
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    const char *action = argv[1];
    long number = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(action, "exit")) {
        return number;
    } else if (!strcmp(action, "abort")) {
        abort();
    } else if (!strcmp(action, "fault")) {
        *(volatile int *)number = 0;
    } else if (!strcmp(action, "environment")) {
        for (char **variable = environ; *variable; variable++)
            puts(*variable);
    } else if (!strcmp(action, "copy")) {
        copy_input();
    } else if (!strcmp(action, "handle")) {
        wait_for_termination();
    } else if (!strcmp(action, "linger")) {
        wait_for_termination();
        for (;;)
            pause();
    } else if (!strcmp(action, "spin")) {
        say("spinning");
        while (!terminations) {
        }
    } else if (!strcmp(action, "descend")) {
        CHECK(descend(number) == number);
    } else if (!strcmp(action, "memory")) {
        CHECK(argc > 3);
        touch((size_t)number << 20);
        ask_in_vain((size_t)atol(argv[3]) << 20);
        touch(1 << 20);
    } else {
        CHECK(!"the action is known");
    }
    return 0;
}
