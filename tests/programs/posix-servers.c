/* What servers use: named Unix sockets, timer files, shared ports, corks, sendfile and a change of user. */
#include "posix.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>

#define ADDRESS(address) (struct sockaddr *)&(address), sizeof(address)

static int ready(int descriptor, short events, int timeout_ms) {
    struct pollfd entry = {descriptor, events, 0};
    CHECK(poll(&entry, 1, timeout_ms) >= 0);
    return entry.revents;
}

static void set(int socket, int level, int name, int value) {
    CHECK(setsockopt(socket, level, name, &value, sizeof value) == 0);
}

static int get(int socket, int level, int name) {
    int value;
    CHECK(getsockopt(socket, level, name, &value, &(socklen_t){sizeof value}) == 0);
    return value;
}

static void unix_sockets_meet_at_a_path(void) {
    struct sockaddr_un name = {AF_UNIX, "a, b.sock"}, moved = {AF_UNIX, "moved.sock"}, found;
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int client = socket(AF_UNIX, SOCK_STREAM, 0), late = socket(AF_UNIX, SOCK_STREAM, 0);
    FAILS(connect(client, ADDRESS(name)), ENOENT);
    FAILS(write(client, "x", 1), ENOTCONN);
    FAILS(listen(listener, 1), EINVAL);
    set(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    CHECK(bind(listener, ADDRESS(name)) == 0);
    FAILS(bind(late, ADDRESS(name)), EADDRINUSE);
    FAILS(connect(client, ADDRESS(name)), ECONNREFUSED);
    CHECK(listen(listener, 8) == 0 && get(listener, SOL_SOCKET, SO_ACCEPTCONN) == 1);
    FAILS(accept(listener, NULL, NULL), EAGAIN);
    CHECK(ready(listener, POLLIN, 0) == 0);

    CHECK(rename(name.sun_path, moved.sun_path) == 0 && connect(client, ADDRESS(moved)) == 0);
    FAILS(connect(client, ADDRESS(moved)), EISCONN);
    CHECK(write(client, "early", 5) == 5 && ready(listener, POLLIN, 0) == POLLIN);
    socklen_t length = sizeof found;
    int server = accept(listener, (struct sockaddr *)&found, &length);
    CHECK(server >= 0 && length == sizeof(sa_family_t));
    length = sizeof found;
    CHECK(getpeername(client, (struct sockaddr *)&found, &length) == 0);
    CHECK(length == offsetof(struct sockaddr_un, sun_path) + strlen(name.sun_path) + 1);
    CHECK(strcmp(found.sun_path, name.sun_path) == 0);
    char text[8];
    CHECK(read(server, text, sizeof text) == 5 && write(server, "late", 4) == 4);
    CHECK(close(server) == 0 && read(client, text, sizeof text) == 4 && read(client, text, 1) == 0);

    CHECK(close(listener) == 0);
    FAILS(connect(late, ADDRESS(moved)), ECONNREFUSED);
    CHECK(unlink(moved.sun_path) == 0 && close(client) == 0 && close(late) == 0);
}

static void *connect_to(void *name) {
    CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), name, sizeof(struct sockaddr_un)) == 0);
    return NULL;
}

static void a_full_backlog_makes_a_client_wait(void) {
    struct sockaddr_un name = {AF_UNIX};
    sprintf(name.sun_path + 1, "posix-servers %d", getpid());
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    int hasty = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(bind(listener, ADDRESS(name)) == 0 && listen(listener, 0) == 0);
    FAILS(bind(hasty, ADDRESS(name)), EADDRINUSE);
    connect_to(&name);
    FAILS(connect(hasty, ADDRESS(name)), EAGAIN);
    pthread_t patient = spawn(connect_to, &name);
    usleep(10000);
    CHECK(accept(listener, NULL, NULL) >= 0 && accept(listener, NULL, NULL) >= 0);
    join(patient);
    CHECK(close(listener) == 0 && bind(hasty, ADDRESS(name)) == 0);
}

static void timers_count_their_expirations(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK), poller = epoll_create1(0);
    struct epoll_event event = {EPOLLIN | EPOLLET};
    struct itimerspec left;
    uint64_t count;
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, timer, &event) == 0);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{7, 0}, {1000, 0}}, NULL) == 0);
    FAILS(read(timer, &count, sizeof count), EAGAIN);
    long long start_ms = now_ms();
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{0, 5000000}, {0, 5000000}}, &left) == 0);
    CHECK(left.it_interval.tv_sec == 7 && left.it_value.tv_sec > 500);
    uint64_t total = 0;
    for (int round = 0; round < 3; round++, total += count)
        CHECK(epoll_wait(poller, &event, 1, -1) == 1 && read(timer, &count, sizeof count) == 8);
    usleep(20000);
    FAILS(read(timer, &count, 7), EINVAL);
    CHECK(read(timer, &count, sizeof count) == 8 && count >= 4);
    CHECK((total + count) * 5 <= now_ms() - start_ms + 1);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){0}, NULL) == 0);
    CHECK(ready(timer, POLLIN, 10) == 0);

    int wall = timerfd_create(CLOCK_REALTIME, 0);
    struct itimerspec past = {.it_value = {time(NULL) - 1, 0}};
    CHECK(timerfd_settime(wall, TFD_TIMER_ABSTIME, &past, NULL) == 0);
    CHECK(read(wall, &count, sizeof count) == 8 && count == 1);
    CHECK(timerfd_gettime(wall, &left) == 0 && left.it_value.tv_sec + left.it_value.tv_nsec == 0);
    FAILS(timerfd_gettime(poller, &left), EINVAL);
    FAILS(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
}

/* Listens at `address`, and fills in its port if it has none. */
static int listen_sharing(struct sockaddr_in *address) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    set(listener, SOL_SOCKET, SO_REUSEPORT, 1);
    CHECK(bind(listener, ADDRESS(*address)) == 0 && listen(listener, 16) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)address, &(socklen_t){sizeof *address}) == 0);
    return listener;
}

static void a_shared_port_outlives_its_first_socket(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int first = listen_sharing(&address), second = listen_sharing(&address);
    int selfish = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    FAILS(bind(selfish, ADDRESS(address)), EADDRINUSE);
    int poller = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, second, &event) == 0 && close(first) == 0);
    CHECK(connect(client, ADDRESS(address)) == 0 && epoll_wait(poller, &event, 1, -1) == 1);
    CHECK(accept(second, NULL, NULL) >= 0 && get(second, SOL_SOCKET, SO_REUSEPORT) == 1);
    CHECK(close(second) == 0);
    FAILS(connect(selfish, ADDRESS(address)), ECONNREFUSED);
}

enum { FILE_WORDS = 300001 };

static void *read_words(void *descriptor) {
    FILE *stream = fdopen(*(int *)descriptor, "r");
    for (int expected = 0, word; expected < FILE_WORDS; expected++)
        CHECK(fread(&word, sizeof word, 1, stream) == 1 && word == expected);
    return NULL;
}

static void a_file_goes_through_a_corked_socket(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int listener = listen_sharing(&address), client = socket(AF_INET, SOCK_STREAM, 0), unsent;
    CHECK(connect(client, ADDRESS(address)) == 0);
    int server = accept(listener, NULL, NULL);
    CHECK(ioctl(server, SIOCOUTQ, &unsent) == 0 && unsent == 0);
    FILE *file = fopen("words", "w+");
    for (int word = 0; word < FILE_WORDS; word++)
        fwrite(&word, sizeof word, 1, file);
    CHECK(fflush(file) == 0 && unlink("words") == 0);

    set(server, IPPROTO_TCP, TCP_CORK, 1);
    set(server, IPPROTO_TCP, TCP_NODELAY, 1);
    CHECK(get(server, IPPROTO_TCP, TCP_CORK) == 1 && get(server, IPPROTO_TCP, TCP_NODELAY) == 1);
    pthread_t reader = spawn(read_words, &client);
    off_t offset = 0;
    while (offset < FILE_WORDS * (off_t)sizeof(int))
        CHECK(sendfile(server, fileno(file), &offset, 1 << 30) > 0);
    CHECK(sendfile(server, fileno(file), &offset, 1 << 30) == 0);
    set(server, IPPROTO_TCP, TCP_CORK, 0);
    CHECK(get(server, IPPROTO_TCP, TCP_CORK) == 0 && get(server, IPPROTO_TCP, TCP_NODELAY) == 1);
    join(reader);
}

static void *report_user(void *barrier) {
    if (barrier)
        pthread_barrier_wait(barrier);
    return (void *)(uintptr_t)geteuid();
}

static void root_is_given_up_for_good(void) {
    enum { USER = 33, GROUP = 44 };
    uid_t real, effective, saved;
    gid_t groups[4];
    /* An ordinary user, or root in a namespace that has no other user, is refused. */
    if (geteuid() != 0 || setgroups(2, (gid_t[]){9, 5}) != 0) {
        CHECK(setgroups(2, (gid_t[]){9, 5}) == -1 && errno == EPERM && getpid() != 1);
        return;
    }
    CHECK(getgroups(4, groups) == 2 && groups[0] == 5 && groups[1] == 9);
    FAILS(getgroups(1, groups), EINVAL);
    CHECK(seteuid(USER) == 0 && getuid() == 0 && geteuid() == USER);
    FAILS(setgid(GROUP), EPERM);
    CHECK(setuid(0) == 0 && setreuid(-1, USER) == 0 && getresuid(&real, &effective, &saved) == 0);
    CHECK(real == 0 && effective == USER && saved == USER && seteuid(0) == 0);

    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t older = spawn(report_user, &barrier);
    CHECK(setgid(GROUP) == 0 && setuid(USER) == 0 && getegid() == GROUP);
    pthread_barrier_wait(&barrier);
    CHECK(join(older) == (void *)USER && join(spawn(report_user, NULL)) == (void *)USER);
    FAILS(setuid(0), EPERM);
    FAILS(seteuid(0), EPERM);
    FAILS(setgroups(0, NULL), EPERM);
}

int main(void) {
    RUN(unix_sockets_meet_at_a_path);
    RUN(a_full_backlog_makes_a_client_wait);
    RUN(timers_count_their_expirations);
    RUN(a_shared_port_outlives_its_first_socket);
    RUN(a_file_goes_through_a_corked_socket);
    RUN(root_is_given_up_for_good);
}
