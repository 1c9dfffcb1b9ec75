/* TCP and UDP between this program's own sockets, on loopback. */
#include "posix.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/time.h>

static int listener;
static struct sockaddr_in listening;

static int bound(int kind, struct sockaddr_in *address) {
    int made = socket(AF_INET, kind, 0);
    socklen_t bytes = sizeof *address;
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    CHECK(bind(made, (void *)address, bytes) == 0 &&
          getsockname(made, (void *)address, &bytes) == 0);
    CHECK(address->sin_port != 0);
    return made;
}

static void connect_pair(int ends[2]) {
    struct sockaddr_in peer, own;
    socklen_t bytes = sizeof peer;
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(ends[0], (void *)&listening, sizeof listening) == 0);
    CHECK((ends[1] = accept4(listener, (void *)&peer, &bytes, SOCK_CLOEXEC)) >= 0);
    CHECK(getsockname(ends[0], (void *)&own, &bytes) == 0 && own.sin_port == peer.sin_port);
}

static int await(int descriptor, short events) {
    struct pollfd entry = {descriptor, events, 0};
    CHECK(poll(&entry, 1, -1) == 1);
    return entry.revents;
}

static void a_stream_can_be_peeked_timed_out_and_half_closed(void) {
    int ends[2], queued;
    char text[8] = "";
    connect_pair(ends);
    FAILS(recv(ends[1], text, 1, MSG_DONTWAIT), EAGAIN);
    CHECK(setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000},
                     sizeof(struct timeval)) == 0);
    FAILS(read(ends[1], text, 1), EAGAIN);
    CHECK(write(ends[0], "hello", 5) == 5 && await(ends[1], POLLIN) == POLLIN);
    CHECK(recv(ends[1], text, 2, MSG_PEEK) == 2 && ioctl(ends[1], FIONREAD, &queued) == 0 &&
          queued == 5);
    CHECK(read(ends[1], text, 7) == 5 && strcmp(text, "hello") == 0);
    CHECK(poll(&(struct pollfd){ends[1], POLLIN, 0}, 1, 0) == 0);
    CHECK(shutdown(ends[0], SHUT_WR) == 0 && await(ends[1], POLLRDHUP) == POLLRDHUP);
    FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
    CHECK(read(ends[1], text, 7) == 0 && write(ends[1], "bye", 3) == 3 && close(ends[1]) == 0);
    CHECK(recv(ends[0], text, 7, MSG_WAITALL) == 3 && close(ends[0]) == 0);
}

static char sent[8 << 20], received[sizeof sent];

static void *send_all(void *descriptor) {
    struct iovec pieces[] = {{sent, 10}, {sent + 10, sizeof sent - 10}};
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = 2};
    CHECK(sendmsg(*(int *)descriptor, &message, 0) == sizeof sent);
    return NULL;
}

static void blocking_calls_move_more_than_the_buffers_hold(void) {
    int ends[2];
    connect_pair(ends);
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = i % 251;
    pthread_t thread = spawn(send_all, &ends[0]);
    CHECK(recv(ends[1], received, sizeof received, MSG_WAITALL) == sizeof received);
    join(thread);
    CHECK(memcmp(sent, received, sizeof sent) == 0 && !close(ends[0]) && !close(ends[1]));
}

static void an_edge_triggered_loop_misses_no_edge(void) {
    int ends[2], set = epoll_create1(0);
    size_t done[2] = {0, 0};
    connect_pair(ends);
    memset(received, 0, sizeof received);
    for (int side = 0; side < 2; side++) {
        struct epoll_event request = {EPOLLET | (side ? EPOLLIN : EPOLLOUT), {.fd = side}};
        CHECK(ioctl(ends[side], FIONBIO, &(int){1}) == 0 &&
              epoll_ctl(set, EPOLL_CTL_ADD, ends[side], &request) == 0);
    }
    while (done[1] < sizeof sent) {
        struct epoll_event event;
        CHECK(epoll_wait(set, &event, 1, -1) == 1);
        for (int side = event.data.fd; done[side] < sizeof sent;) {
            size_t at = done[side], left = sizeof sent - at;
            ssize_t moved =
                side ? read(ends[1], received + at, left) : write(ends[0], sent + at, left);
            if (moved < 0 && errno == EAGAIN)
                break;
            CHECK(moved > 0);
            done[side] += moved;
        }
    }
    CHECK(memcmp(sent, received, sizeof sent) == 0 && !close(ends[0]) && !close(ends[1]) &&
          !close(set));
}

static void a_loop_that_never_sleeps_still_gets_its_data(void) {
    int ends[2];
    char byte;
    connect_pair(ends);
    struct pollfd entries[] = {{ends[1], POLLIN, 0}, {ends[0], POLLOUT, 0}};
    CHECK(write(ends[0], "a", 1) == 1);
    while (!entries[0].revents)
        CHECK(poll(entries, 2, -1) > 0);
    CHECK(read(ends[1], &byte, 1) == 1 && write(ends[0], "b", 1) == 1);
    while (recv(ends[1], &byte, 1, MSG_DONTWAIT) != 1)
        CHECK(errno == EAGAIN);
    CHECK(byte == 'b' && !close(ends[0]) && !close(ends[1]));
}

static void *echo(void *descriptor) {
    for (char byte; read((long)descriptor, &byte, 1) == 1;)
        CHECK(write((long)descriptor, &byte, 1) == 1);
    close((long)descriptor);
    return NULL;
}

static void each_of_many_blocked_threads_is_woken(void) {
    enum { THREADS = 20 };
    int ends[THREADS][2];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        connect_pair(ends[i]);
        threads[i] = spawn(echo, (void *)(long)ends[i][1]);
    }
    for (char round = 0, byte; round < 100; round++) {
        int client = ends[round * 7 % THREADS][0];
        CHECK(write(client, &round, 1) == 1 && read(client, &byte, 1) == 1 && byte == round);
    }
    for (int i = 0; i < THREADS; i++) {
        close(ends[i][0]);
        join(threads[i]);
    }
}

static void refusals_and_resets_are_reported(void) {
    struct sockaddr_in deaf;
    int holder = bound(SOCK_STREAM, &deaf), client = socket(AF_INET, SOCK_STREAM, 0), error,
        ends[2];
    FAILS(read(client, &error, 1), ENOTCONN);
    FAILS(bind(client, (void *)&deaf, sizeof deaf), EADDRINUSE);
    FAILS(connect(client, (void *)&deaf, sizeof deaf), ECONNREFUSED);
    close(client);
    client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(connect(client, (void *)&deaf, sizeof deaf), EINPROGRESS);
    CHECK(await(client, POLLOUT) & POLLERR);
    CHECK(getsockopt(client, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) == 0 &&
          error == ECONNREFUSED);

    connect_pair(ends);
    FAILS(connect(ends[0], (void *)&listening, sizeof listening), EISCONN);
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                     sizeof(struct linger)) == 0);
    CHECK(close(ends[0]) == 0);
    FAILS(read(ends[1], &error, 1), ECONNRESET);
    CHECK(!close(ends[1]) && !close(client) && !close(holder));
}

static void datagrams_keep_their_bounds_and_sender(void) {
    struct sockaddr_in here, there, sender;
    int near = bound(SOCK_DGRAM, &here), far = bound(SOCK_DGRAM, &there);
    char text[8] = "";
    struct iovec rooms[] = {{text, 1}, {text + 2, 2}};
    struct msghdr message = {
        .msg_name = &sender, .msg_namelen = sizeof sender, .msg_iov = rooms, .msg_iovlen = 2};
    CHECK(sendto(near, "first", 5, 0, (void *)&there, sizeof there) == 5);
    FAILS(send(near, "x", 1, 0), EDESTADDRREQ);
    CHECK(connect(near, (void *)&there, sizeof there) == 0 && send(near, "", 0, 0) == 0 &&
          write(near, "third", 5) == 5);
    FAILS(send(near, sent, 70000, 0), EMSGSIZE);
    CHECK(recvmsg(far, &message, 0) == 3 && message.msg_flags == MSG_TRUNC &&
          memcmp(text, "f\0ir", 4) == 0);
    CHECK(sender.sin_port == here.sin_port && message.msg_namelen == sizeof sender);
    CHECK(recv(far, text, 8, 0) == 0 && recv(far, text, 1, MSG_PEEK | MSG_TRUNC) == 5 &&
          read(far, text, 8) == 5);
    FAILS(listen(far, 1), EOPNOTSUPP);
}

int main(void) {
    listener = bound(SOCK_STREAM, &listening);
    CHECK(listen(listener, 16) == 0);
    RUN(a_stream_can_be_peeked_timed_out_and_half_closed);
    RUN(blocking_calls_move_more_than_the_buffers_hold);
    RUN(an_edge_triggered_loop_misses_no_edge);
    RUN(a_loop_that_never_sleeps_still_gets_its_data);
    RUN(each_of_many_blocked_threads_is_woken);
    RUN(refusals_and_resets_are_reported);
    RUN(datagrams_keep_their_bounds_and_sender);
}
