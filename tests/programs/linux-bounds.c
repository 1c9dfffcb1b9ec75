/* Calls that could be made to run for very long, or for ever. */
#include "children.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <sys/uio.h>

#define MIB (1L << 20)
#define COPIES 1000

static char *reserve(long bytes, int access) {
    char *start = mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static void a_signal_raises_no_sigio(void) {
    sigset_t wanted = only(SIGUSR1);
    struct epoll_event event = {EPOLLIN};
    int signals = signalfd(-1, &wanted, 0), set = epoll_create1(0);
    mask(SIG_BLOCK, SIGUSR1), mask(SIG_BLOCK, SIGIO);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, signals, &event) == 0);
    for (int *file = (int[]){signals, set, -1}; *file >= 0; file++)
        CHECK(fcntl(*file, F_SETOWN, getpid()) == 0 && fcntl(*file, F_SETFL, O_ASYNC) == 0 &&
              !(fcntl(*file, F_GETFL) & O_ASYNC));
    CHECK(raise(SIGUSR1) == 0 && epoll_wait(set, &event, 1, 0) == 1 && !is_pending(SIGIO));
}

static void ignore(int signal) { (void)signal; }

static void a_signal_cuts_short_all_but_a_file_s_transfer(void) {
    static struct iovec pieces[COPIES];
    char *bytes = reserve(1024 * MIB, PROT_READ | PROT_WRITE);
    int random = open("/dev/urandom", O_RDONLY), file = memfd_create("whole", 0);
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    CHECK(unlockpt(master) == 0 && open(ptsname(master), O_RDWR | O_NOCTTY) >= 0);
    for (int index = 0; index < COPIES; index++) pieces[index] = (struct iovec){bytes, 2 * MIB};
    memset(bytes, 'C' - '@', 2 * MIB);
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL) == 0);

    long count = writev(master, pieces, COPIES);
    CHECK(count < 0 ? errno == EINTR : count < COPIES * 2 * MIB);
    CHECK((count = readv(random, pieces, COPIES)) > 0 && count < COPIES * 2 * MIB);
    CHECK((count = getrandom(bytes, 1024 * MIB, 0)) > 0 && count < 1024 * MIB);
    CHECK(writev(file, pieces, 2) == 4 * MIB && preadv(file, pieces, 2, 0) == 4 * MIB);
}

static void many_entries_may_name_one_file(void) {
    static struct pollfd entries[COPIES];
    struct gate gate = new_gate();
    struct epoll_event event = {EPOLLIN};
    int closed = epoll_create1(0), kept = epoll_create1(0);
    CHECK(epoll_ctl(kept, EPOLL_CTL_ADD, gate.ends[0], &event) == 0);
    for (int index = 0; index < 100; index++)
        CHECK(epoll_ctl(closed, EPOLL_CTL_ADD, dup(gate.ends[0]), &event) == 0);
    CHECK(close(closed) == 0);
    for (int index = 0; index < COPIES; index++) entries[index].fd = gate.ends[0];
    entries[COPIES / 2].events = POLLIN;
    pid_t writer = CHILD(usleep(20000), open_gate(gate), pause());
    CHECK(poll(entries, COPIES, -1) == 1 && entries[COPIES / 2].revents == POLLIN);
    CHECK(epoll_wait(kept, &event, 1, 0) == 1 && kill(writer, SIGKILL) == 0);
    DIES(writer, SIGKILL);
}

static void a_hole_is_found_behind_a_vast_mapping(void) {
    const long bytes = 256L << 30;
    char *start = reserve(bytes, PROT_NONE);
    CHECK(msync(start, bytes, MS_ASYNC) == 0);
    for (int round = 0; round < 1000; round++) FAILS(msync(start, 1L << 47, MS_ASYNC), ENOMEM);
}

int main(void) {
    RUN_APART(a_signal_raises_no_sigio);
    RUN_APART(a_signal_cuts_short_all_but_a_file_s_transfer);
    RUN_APART(many_entries_may_name_one_file);
    RUN_APART(a_hole_is_found_behind_a_vast_mapping);
}
