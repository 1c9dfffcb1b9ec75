/* Checks what its sockets do while the network is crashed again and again.
 *
 * A crash can come at any moment, so whatever needs a connection to last is tried until it has.
 * With the argument "paused", the crashes are close enough to bring pauses. */
#include "posix.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/socket.h>

static int listener;

static struct sockaddr_in address_of(int descriptor) {
    struct sockaddr_in address;
    CHECK(getsockname(descriptor, (void *)&address, &(socklen_t){sizeof address}) == 0);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
}

static int bound(int kind) {
    struct sockaddr_in any = {.sin_family = AF_INET};
    int made = socket(AF_INET, kind, 0);
    CHECK(bind(made, (void *)&any, sizeof any) == 0);
    return made;
}

static void set_option(int descriptor, int level, int name, int value) {
    CHECK(setsockopt(descriptor, level, name, &value, sizeof value) == 0);
}

static int option(int descriptor, int level, int name) {
    int value;
    CHECK(getsockopt(descriptor, level, name, &value, &(socklen_t){sizeof value}) == 0);
    return value;
}

static int dial(int server) {
    struct sockaddr_in address = address_of(server);
    for (;;) {
        int made = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(made, (void *)&address, sizeof address) == 0)
            return made;
        CHECK(errno == ECONNRESET || errno == ECONNABORTED);
        close(made);
    }
}

static void connect_pair(int ends[2]) {
    for (;;) {
        ends[0] = dial(listener);
        struct pollfd watched[] = {{listener, POLLIN, 0}, {ends[0], POLLIN, 0}};
        CHECK(poll(watched, 2, -1) > 0 && !(watched[0].revents & ~POLLIN));
        if ((ends[1] = accept(listener, NULL, NULL)) >= 0)
            return;
        CHECK(errno == EAGAIN);
        close(ends[0]);
    }
}

static void await_crash(void) {
    int ends[2];
    connect_pair(ends);
    FAILS(read(ends[0], &(char){0}, 1), ECONNRESET);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

static void a_connection_is_reset_once_and_then_shut(void) {
    enum { SHUT = EPOLLIN | EPOLLOUT | EPOLLHUP | EPOLLRDHUP };
    int ends[2], set = epoll_create1(0);
    connect_pair(ends);
    struct sockaddr_in own = address_of(ends[0]);
    struct epoll_event event = {.events = EPOLLIN | EPOLLRDHUP | EPOLLET};
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, ends[1], &event) == 0);
    CHECK(epoll_wait(set, &event, 1, -1) == 1 && event.events == ((SHUT | EPOLLERR) & ~EPOLLOUT));
    CHECK(option(ends[1], SOL_SOCKET, SO_ERROR) == ECONNRESET);
    FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), ECONNRESET);

    await_crash();
    for (int end = 0; end < 2; end++) {
        struct pollfd watched = {ends[end], SHUT, 0};
        CHECK(poll(&watched, 1, -1) == 1 && watched.revents == SHUT);
        CHECK(read(ends[end], &(char){0}, 1) == 0);
        FAILS(send(ends[end], "x", 1, MSG_NOSIGNAL), EPIPE);
    }
    CHECK(address_of(ends[0]).sin_port == own.sin_port);
    FAILS(getpeername(ends[0], (void *)&own, &(socklen_t){sizeof own}), ENOTCONN);
    CHECK(option(ends[1], IPPROTO_TCP, TCP_KEEPCNT) == 4);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0 && close(set) == 0);
}

static atomic_int accepted;

static void *accept_one(void *descriptor) {
    int client = accept(*(int *)descriptor, NULL, NULL);
    CHECK(client >= 0 && close(client) == 0);
    accepted = 1;
    return NULL;
}

static void a_blocked_accept_sees_nothing(void) {
    int server = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(listen(server, 1) == 0);
    in_port_t port = address_of(server).sin_port;
    pthread_t thread = spawn(accept_one, &server);
    await_crash();
    await_crash();
    CHECK(!accepted && address_of(server).sin_port == port);
    while (!accepted) {
        int client = dial(server);
        CHECK(poll(&(struct pollfd){client, POLLIN, 0}, 1, -1) == 1 && close(client) == 0);
    }
    join(thread);
    CHECK(close(server) == 0);
}

static void unconnected_sockets_keep_their_ports_and_options(void) {
    int idle = bound(SOCK_STREAM), fresh = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = address_of(idle);
    set_option(fresh, IPPROTO_IP, IP_TTL, 7);
    set_option(fresh, SOL_SOCKET, SO_RCVBUF, 10000);
    await_crash();
    CHECK(option(fresh, IPPROTO_IP, IP_TTL) == 7 && option(fresh, SOL_SOCKET, SO_RCVBUF) == 20000);
    CHECK(!option(idle, SOL_SOCKET, SO_ACCEPTCONN) && !option(idle, SOL_SOCKET, SO_ERROR));
    FAILS(bind(fresh, (void *)&address, sizeof address), EADDRINUSE);
    CHECK(listen(idle, 1) == 0 && address_of(idle).sin_port == address.sin_port);
    CHECK(close(dial(idle)) == 0 && close(idle) == 0);

    await_crash();
    CHECK(bind(fresh, (void *)&address, sizeof address) == 0 && close(fresh) == 0);
}

/* Returns the port that a datagram from `sender` comes from. */
static in_port_t deliver(int sender, int receiver, struct sockaddr_in *to) {
    struct sockaddr_in from;
    for (char byte;; usleep(1000)) {
        CHECK(sendto(sender, "d", 1, 0, (void *)to, to ? sizeof *to : 0) == 1);
        if (recvfrom(receiver, &byte, 1, MSG_DONTWAIT, (void *)&from, &(socklen_t){sizeof from}) == 1)
            return from.sin_port;
        CHECK(errno == EAGAIN);
    }
}

static void datagram_sockets_keep_their_ports_and_peers(void) {
    int receivers[] = {bound(SOCK_DGRAM), bound(SOCK_DGRAM)};
    int connected = socket(AF_INET, SOCK_DGRAM, 0), loose = socket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr_in first = address_of(receivers[0]), second = address_of(receivers[1]);
    CHECK(connect(connected, (void *)&first, sizeof first) == 0);
    CHECK(sendto(loose, "d", 1, 0, (void *)&second, sizeof second) == 1);
    in_port_t ports[] = {address_of(connected).sin_port, address_of(loose).sin_port};
    await_crash();
    CHECK(deliver(connected, receivers[0], NULL) == ports[0]);
    CHECK(deliver(loose, receivers[1], &second) == ports[1]);
    CHECK(!close(connected) && !close(loose) && !close(receivers[0]) && !close(receivers[1]));
}

static long count_in(const char *path, const char *label) {
    static char text[512];
    FILE *file;
    /* The network's counts cannot be read in the instant of its crash. */
    size_t length = 0;
    while (length == 0) {
        CHECK(file = fopen(path, "r"));
        length = fread(text, 1, sizeof text - 1, file);
        fclose(file);
    }
    text[length] = 0;
    CHECK(strstr(text, label));
    return atol(strstr(text, label) + strlen(label));
}

/* The most of a few looks, since the network's heap grows between one crash and the next. */
static long free_kibibytes(void) {
    long most = 0;
    for (int look = 0; look < 5; look++) {
        await_crash();
        long now = count_in("/proc/meminfo", "MemFree:");
        most = now > most ? now : most;
    }
    return most;
}

static void nothing_leaks(void) {
    long before = free_kibibytes();
    for (int crash = 0; crash < 40; crash++)
        await_crash();
    CHECK(free_kibibytes() > before - 128);
    CHECK(count_in("/proc/net/sockstat", "sockets: used") == 1);
}

/* Enough for the pauses to be several times as long as the runs between them. */
enum { ROUNDS = 4 };

static void calls_outlast_pauses(void) {
    for (int round = 0; round < ROUNDS; round++) {
        await_crash();
        for (long long end_ms = now_ms() + 60; now_ms() < end_ms; usleep(1000)) {
            FAILS(accept(listener, NULL, NULL), EAGAIN);
            CHECK(poll(&(struct pollfd){listener, POLLIN, 0}, 1, 0) == 0);
        }
        CHECK(option(listener, SOL_SOCKET, SO_ACCEPTCONN) && close(bound(SOCK_DGRAM)) == 0);
    }
}

int main(int argc, char **argv) {
    listener = bound(SOCK_STREAM | SOCK_NONBLOCK);
    set_option(listener, IPPROTO_TCP, TCP_KEEPCNT, 4);
    CHECK(listen(listener, 8) == 0);
    if (argc > 1 && !strcmp(argv[1], "paused")) {
        RUN(calls_outlast_pauses);
        return 0;
    }
    RUN(a_connection_is_reset_once_and_then_shut);
    RUN(a_blocked_accept_sees_nothing);
    RUN(unconnected_sockets_keep_their_ports_and_options);
    RUN(datagram_sockets_keep_their_ports_and_peers);
    RUN(nothing_leaks);
}
