/* Pipes, counters and socket pairs, under epoll, poll and select. */
#include "posix.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>

static int control(int set, int operation, int descriptor, unsigned events) {
    return epoll_ctl(set, operation, descriptor, &(struct epoll_event){events, {.fd = descriptor}});
}

/* The events of the one ready descriptor, or zero. */
static unsigned ready(int set, int timeout_ms) {
    struct epoll_event events[2];
    int count = epoll_wait(set, events, 2, timeout_ms);
    CHECK(count == 0 || count == 1);
    return count ? events[0].events : 0;
}

static void level_edge_and_one_shot_differ(void) {
    int set = epoll_create1(0), ends[2], queued;
    CHECK(pipe2(ends, O_NONBLOCK) == 0 && control(set, EPOLL_CTL_ADD, ends[0], EPOLLIN) == 0);
    FAILS(control(set, EPOLL_CTL_ADD, ends[0], EPOLLIN), EEXIST);
    FAILS(control(set, EPOLL_CTL_MOD, ends[1], EPOLLIN), ENOENT);
    FAILS(control(set, EPOLL_CTL_ADD, set, EPOLLIN), EINVAL);
    FAILS(read(ends[0], &queued, 1), EAGAIN);
    CHECK(ready(set, 0) == 0 && write(ends[1], "a", 1) == 1);
    CHECK(ready(set, 0) == EPOLLIN && ready(set, 0) == EPOLLIN);
    CHECK(control(set, EPOLL_CTL_MOD, ends[0], EPOLLIN | EPOLLET) == 0);
    CHECK(ready(set, 0) == EPOLLIN && ready(set, 0) == 0);
    CHECK(write(ends[1], "b", 1) == 1 && ready(set, 0) == EPOLLIN);
    CHECK(control(set, EPOLL_CTL_MOD, ends[0], EPOLLIN | EPOLLONESHOT) == 0 &&
          ready(set, 0) == EPOLLIN);
    CHECK(write(ends[1], "c", 1) == 1 && close(ends[1]) == 0 && ready(set, 0) == 0);
    CHECK(control(set, EPOLL_CTL_MOD, ends[0], EPOLLIN) == 0 &&
          ready(set, 0) == (EPOLLIN | EPOLLHUP));
    CHECK(ioctl(ends[0], FIONREAD, &queued) == 0 && queued == 3);
    int copy = dup(ends[0]);
    CHECK(close(ends[0]) == 0 && ready(set, 0) != 0 && close(copy) == 0 && ready(set, 0) == 0);
    close(set);
}

static void *raise_soon(void *counter) {
    CHECK(usleep(10000) == 0 && eventfd_write(*(int *)counter, 2) == 0);
    return NULL;
}

static void every_kind_of_wait_times_out_or_is_woken(void) {
    int counter = eventfd(0, 0), set = epoll_create1(0);
    struct pollfd entries[] = {{counter, POLLIN, 0}, {-1, POLLIN, 0}};
    fd_set readable;
    eventfd_t value;
    CHECK(control(set, EPOLL_CTL_ADD, counter, EPOLLIN) == 0);
    FD_ZERO(&readable);
    FD_SET(counter, &readable);
    long long start_ms = now_ms();
    CHECK(ready(set, 10) == 0 && poll(entries, 2, 10) == 0);
    CHECK(select(counter + 1, &readable, NULL, NULL, &(struct timeval){0, 10000}) == 0);
    CHECK(now_ms() - start_ms >= 30 && !FD_ISSET(counter, &readable));
    FD_SET(counter, &readable);
    for (int kind = 0; kind < 5; kind++) {
        pthread_t thread = spawn(raise_soon, &counter);
        CHECK(kind != 0 || ready(set, -1) == EPOLLIN);
        CHECK(kind != 1 || (poll(entries, 2, -1) == 1 && entries[0].revents == POLLIN));
        CHECK(kind != 2 || (select(counter + 1, &readable, NULL, NULL, NULL) == 1 &&
                            FD_ISSET(counter, &readable)));
        CHECK(kind != 3 || poll(&(struct pollfd){set, POLLIN, 0}, 1, -1) == 1);
        CHECK(eventfd_read(counter, &value) == 0 && value == 2);
        join(thread);
    }
    CHECK(close(counter) == 0 && poll(entries, 2, -1) == 1 && entries[0].revents == POLLNVAL);
    FAILS(select(counter + 1, &readable, NULL, NULL, NULL), EBADF);
    close(set);
}

static char sent[1 << 20];

static void *send_all(void *descriptor) {
    CHECK(write(*(int *)descriptor, sent, sizeof sent) == sizeof sent &&
          close(*(int *)descriptor) == 0);
    return NULL;
}

static void a_blocking_write_outlasts_the_buffer(void) {
    int pairs[2][2];
    CHECK(pipe(pairs[0]) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[1]) == 0);
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = i % 251;
    for (int kind = 0; kind < 2; kind++) {
        pthread_t thread = spawn(send_all, &pairs[kind][1]);
        char piece[3000];
        size_t total = 0;
        for (ssize_t got; (got = read(pairs[kind][0], piece, sizeof piece)) > 0; total += got)
            CHECK(memcmp(piece, sent + total, got) == 0);
        CHECK(total == sizeof sent && close(pairs[kind][0]) == 0);
        join(thread);
    }
}

static void a_pair_reports_each_half_closing(void) {
    int set = epoll_create1(0), ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(control(set, EPOLL_CTL_ADD, ends[0], EPOLLIN | EPOLLRDHUP | EPOLLET) == 0 &&
          ready(set, 0) == 0);
    CHECK(shutdown(ends[1], SHUT_WR) == 0 && ready(set, 0) == (EPOLLIN | EPOLLRDHUP));
    CHECK(close(ends[1]) == 0 && ready(set, 0) == (EPOLLIN | EPOLLRDHUP | EPOLLHUP));
    FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
    CHECK(close(ends[0]) == 0 && close(set) == 0);
}

static void one_ready_descriptor_is_found_among_many(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max < 12000 ? limit.rlim_max : 12000;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    int set = epoll_create1(0), last = -1;
    for (int counter; (counter = eventfd(0, 0)) >= 0; last = counter)
        CHECK(control(set, EPOLL_CTL_ADD, counter, EPOLLIN) == 0);
    CHECK(errno == EMFILE && last == (int)limit.rlim_cur - 1);
    struct epoll_event event;
    CHECK(eventfd_write(last - 7, 1) == 0 && epoll_wait(set, &event, 1, -1) == 1 &&
          event.data.fd == last - 7);
}

int main(void) {
    RUN(level_edge_and_one_shot_differ);
    RUN(every_kind_of_wait_times_out_or_is_woken);
    RUN(a_blocking_write_outlasts_the_buffer);
    RUN(a_pair_reports_each_half_closing);
    RUN(one_ready_descriptor_is_found_among_many);
}
