/* Unix sockets: datagrams, packets, names, descriptors and credentials. */
#include "children.h"
#include <fcntl.h>
#include <poll.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define ADDRESS(name) (struct sockaddr *)&(name), sizeof(name)

static int ready(int descriptor) {
    struct pollfd entry = {descriptor, POLLIN | POLLOUT | POLLRDHUP};
    CHECK(poll(&entry, 1, 0) >= 0);
    return entry.revents;
}

static int get(int socket, int name) {
    int value;
    CHECK(getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) == 0);
    return value;
}

static int send_control(int socket, const char *text, int kind, const void *data, size_t bytes) {
    union {
        struct cmsghdr header;
        char bytes[2048];
    } control = {{CMSG_LEN(bytes), SOL_SOCKET, kind}};
    memcpy(CMSG_DATA(&control.header), data, bytes);
    struct iovec vector = {(void *)text, strlen(text)};
    struct msghdr message = {.msg_iov = &vector,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(bytes)};
    return sendmsg(socket, &message, 0);
}

static void pass(int socket, int descriptor) {
    CHECK(send_control(socket, "x", SCM_RIGHTS, &descriptor, sizeof descriptor) == 1);
}

struct arrival {
    int bytes, flags, count, descriptors[8];
    struct ucred sender;
};

static struct arrival receive(int socket, size_t control_bytes, int flags) {
    union {
        struct cmsghdr header;
        char bytes[256];
    } control;
    char text[64];
    struct iovec vector = {text, sizeof text};
    struct msghdr message = {.msg_iov = &vector,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = control_bytes};
    struct arrival arrival = {recvmsg(socket, &message, flags), .sender = {-1}};
    CHECK(arrival.bytes >= 0);
    arrival.flags = message.msg_flags;
    for (struct cmsghdr *it = CMSG_FIRSTHDR(&message); it; it = CMSG_NXTHDR(&message, it)) {
        size_t bytes = it->cmsg_len - CMSG_LEN(0);
        if (it->cmsg_type == SCM_RIGHTS) arrival.count = bytes / sizeof(int);
        memcpy(it->cmsg_type == SCM_RIGHTS ? (void *)arrival.descriptors : &arrival.sender,
               CMSG_DATA(it), bytes);
    }
    return arrival;
}

static void messages_keep_their_bounds(void) {
    for (int *kind = (int[]){SOCK_DGRAM, SOCK_SEQPACKET, 0}; *kind; kind++) {
        int ends[2], queued;
        char text[8];
        static char large[1 << 20];
        CHECK(socketpair(AF_UNIX, *kind | SOCK_NONBLOCK, 0, ends) == 0 &&
              get(ends[0], SO_TYPE) == *kind);
        CHECK(write(ends[0], "first", 5) == 5 && send(ends[0], "", 0, 0) == 0);
        CHECK(write(ends[0], "third", 5) == 5 && ioctl(ends[1], FIONREAD, &queued) == 0);
        CHECK(queued == (*kind == SOCK_DGRAM ? 5 : 10));
        CHECK(recv(ends[1], text, 2, MSG_PEEK | MSG_TRUNC) == 5 && read(ends[1], text, 2) == 2);
        CHECK(read(ends[1], text, 8) == 0 && read(ends[1], text, 8) == 5 && text[0] == 't');
        FAILS(read(ends[1], text, 8), EAGAIN);
        FAILS(write(ends[0], large, sizeof large), EMSGSIZE);
        while (write(ends[0], large, 1000) == 1000) {}
        CHECK(errno == EAGAIN && ready(ends[0]) == 0);
        while (read(ends[1], large, sizeof large) == 1000) {}
        CHECK(ready(ends[0]) == POLLOUT && close(ends[1]) == 0);
        CHECK((ready(ends[0]) & POLLHUP) == (*kind == SOCK_DGRAM ? 0 : POLLHUP));
        FAILS(send(ends[0], "x", 1, MSG_NOSIGNAL), *kind == SOCK_DGRAM ? ECONNREFUSED : EPIPE);
        close(ends[0]);
    }
}

static void datagrams_go_by_name(void) {
    struct sockaddr_un name = {AF_UNIX, "datagrams.sock"}, own, from;
    int server = socket(AF_UNIX, SOCK_DGRAM, 0), client = socket(AF_UNIX, SOCK_DGRAM, 0);
    int other = socket(AF_UNIX, SOCK_DGRAM, 0), stream = socket(AF_UNIX, SOCK_STREAM, 0);
    char text[8];
    FAILS(write(client, "x", 1), ENOTCONN);
    CHECK(bind(server, ADDRESS(name)) == 0);
    FAILS(listen(server, 1), EOPNOTSUPP);
    FAILS(connect(stream, ADDRESS(name)), EPROTOTYPE);
    socklen_t length = sizeof from, own_length = sizeof own;
    CHECK(sendto(other, "a", 1, 0, ADDRESS(name)) == 1);
    CHECK(recvfrom(server, text, 8, 0, (struct sockaddr *)&from, &length) == 1 && length == 0);

    CHECK(bind(client, (struct sockaddr *)&name, sizeof(sa_family_t)) == 0);
    CHECK(getsockname(client, (struct sockaddr *)&own, &own_length) == 0);
    CHECK(own_length == sizeof(sa_family_t) + 6 && own.sun_path[0] == 0);
    CHECK(connect(client, ADDRESS(name)) == 0 && write(client, "bc", 2) == 2);
    length = sizeof from;
    CHECK(recvfrom(server, text, 8, 0, (struct sockaddr *)&from, &length) == 2);
    CHECK(length == own_length && memcmp(&from, &own, length) == 0);
    CHECK(sendto(server, "d", 1, 0, (struct sockaddr *)&from, length) == 1 &&
          read(client, text, 8) == 1);
    FAILS(sendto(other, "e", 1, 0, (struct sockaddr *)&own, own_length), EPERM);
    FAILS(connect(stream, (struct sockaddr *)&own, own_length), ECONNREFUSED);
    CHECK(connect(client, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) == 0);
    CHECK(sendto(other, "e", 1, 0, (struct sockaddr *)&own, own_length) == 1);

    /* A sender that finds the queue full sleeps until there is room. */
    enum { COUNT = 2000 };
    pid_t child = CHILD(for (int index = 0; index < COUNT; index++)
                            CHECK(sendto(other, &index, 4, 0, ADDRESS(name)) == 4));
    for (int index = 0, got; index < COUNT; index++)
        CHECK(read(server, &got, 4) == 4 && got == index);
    EXITS(child, 0);
    CHECK(close(server) == 0);
    FAILS(sendto(other, "f", 1, 0, ADDRESS(name)), ECONNREFUSED);
    CHECK(unlink(name.sun_path) == 0);
}

static void a_connection_knows_its_peer(void) {
    struct sockaddr_un name = {AF_UNIX, "packets.sock"};
    struct ucred peer;
    struct stat status;
    char text[8];
    int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    pid_t parent = getpid();
    CHECK(bind(listener, ADDRESS(name)) == 0 && listen(listener, 1) == 0);
    CHECK(stat(name.sun_path, &status) == 0 && S_ISSOCK(status.st_mode));
    pid_t child = CHILD({
        int client = socket(AF_UNIX, SOCK_SEQPACKET, 0);
        CHECK(connect(client, ADDRESS(name)) == 0 && write(client, "hi", 2) == 2);
        CHECK(getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0);
        CHECK(peer.pid == parent);
    });
    int server = accept(listener, NULL, NULL);
    EXITS(child, 0);
    CHECK(getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0);
    CHECK(peer.pid == child && peer.uid == geteuid() && peer.gid == getegid());
    CHECK(read(server, text, 8) == 2 && read(server, text, 8) == 0 && unlink(name.sun_path) == 0);
}

static void closing_with_data_unread_resets(void) {
    int ends[2];
    char text[8];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(write(ends[0], "a", 1) == 1 && write(ends[1], "b", 1) == 1 && close(ends[1]) == 0);
    CHECK(ready(ends[0]) & POLLERR && read(ends[0], text, 8) == 1);
    FAILS(read(ends[0], text, 8), ECONNRESET);
    CHECK(read(ends[0], text, 8) == 0 && close(ends[0]) == 0);
}

static void a_passed_file_shares_its_offset(void) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pid_t child = CHILD({
        struct arrival got = receive(ends[1], 256, MSG_CMSG_CLOEXEC);
        CHECK(got.count == 1 && fcntl(got.descriptors[0], F_GETFD) == FD_CLOEXEC);
        CHECK(write(got.descriptors[0], "abc", 3) == 3);
    });
    int file = open("passed", O_RDWR | O_CREAT, 0600);
    pass(ends[0], file);
    EXITS(child, 0);
    CHECK(lseek(file, 0, SEEK_CUR) == 3 && unlink("passed") == 0);
}

static void descriptors_end_a_read_and_are_cut_to_fit(void) {
    int ends[2], pipes[2], many[254];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && pipe(pipes) == 0);
    for (int index = 0; index < 254; index++) many[index] = pipes[1];
    FAILS(send_control(ends[0], "x", SCM_RIGHTS, many, sizeof many), EINVAL);
    FAILS(send_control(ends[0], "x", SCM_RIGHTS, &(int){999}, sizeof(int)), EBADF);
    FAILS(send_control(ends[0], "x", 77, many, sizeof(int)), EINVAL);
    CHECK(write(ends[0], "ab", 2) == 2);
    CHECK(send_control(ends[0], "cd", SCM_RIGHTS, many, 253 * sizeof(int)) == 2);
    pass(ends[0], pipes[1]);
    pass(ends[0], pipes[1]);
    CHECK(write(ends[0], "e", 1) == 1 && close(pipes[1]) == 0);

    struct arrival got = receive(ends[1], CMSG_LEN(2 * sizeof(int)), 0);
    CHECK(got.bytes == 4 && got.count == 2 && got.flags == MSG_CTRUNC);
    CHECK(fcntl(got.descriptors[1], F_GETFD) == 0);
    CHECK(close(got.descriptors[0]) == 0 && close(got.descriptors[1]) == 0);
    got = receive(ends[1], 256, MSG_PEEK);
    CHECK(got.bytes == 1 && got.count == 1 && got.flags == 0 && close(got.descriptors[0]) == 0);
    got = receive(ends[1], 0, 0);
    CHECK(got.bytes == 1 && got.count == 0 && got.flags == MSG_CTRUNC && ready(pipes[0]) == 0);
    char text[8];
    CHECK(read(ends[1], text, 8) == 1 && ready(pipes[0]) == POLLHUP);
}

/* Linux collects in the background, each time that some Unix socket closes. */
static void expect_hang_up(int reader) {
    for (int tries = 0; ready(reader) != POLLHUP; tries++)
        CHECK(tries < 1000 && close(socket(AF_UNIX, SOCK_STREAM, 0)) == 0 && usleep(10000) == 0);
}

static void cycles_and_chains_in_flight_are_closed(void) {
    int ends[2], pipes[2];
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0 && pipe(pipes) == 0);
    pass(ends[0], ends[1]);
    pass(ends[0], pipes[1]);
    CHECK(close(pipes[1]) == 0 && close(ends[0]) == 0 && ready(pipes[0]) == 0 &&
          close(ends[1]) == 0);
    expect_hang_up(pipes[0]);

    CHECK(pipe(pipes) == 0);
    int head = pipes[1];
    for (int link = 0; link < 500; link++) {
        CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
        pass(ends[0], head);
        CHECK(close(ends[0]) == 0 && close(head) == 0);
        head = ends[1];
    }
    CHECK(ready(pipes[0]) == 0 && close(head) == 0);
    expect_hang_up(pipes[0]);
}

static void credentials_go_with_data(void) {
    int ends[2];
    pid_t parent = getpid();
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && get(ends[1], SO_PASSCRED) == 0);
    CHECK(setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0);
    CHECK(write(ends[0], "ab", 2) == 2);
    pid_t child = CHILD({
        drop_privilege();
        struct ucred own = {getpid(), getuid(), getgid()}, root = own, other = own;
        root.uid = 0, other.pid = parent;
        FAILS(send_control(ends[0], "x", SCM_CREDENTIALS, &root, sizeof root), EPERM);
        FAILS(send_control(ends[0], "x", SCM_CREDENTIALS, &other, sizeof other), EPERM);
        CHECK(send_control(ends[0], "cde", SCM_CREDENTIALS, &own, sizeof own) == 3);
    });
    EXITS(child, 0);
    struct arrival got = receive(ends[1], 256, 0);
    CHECK(got.bytes == 2 && got.sender.pid == parent && got.sender.uid == getuid());
    got = receive(ends[1], 256, 0);
    CHECK(got.bytes == 3 && got.sender.pid == child);
}

static void messages_go_in_batches(void) {
    int ends[2];
    char texts[3][4] = {"a", "bc", "def"}, rooms[4][4];
    struct iovec out[3], in[4];
    struct mmsghdr sent[3] = {0}, got[4] = {0};
    for (int index = 0; index < 4; index++) {
        in[index] = (struct iovec){rooms[index], 2};
        got[index].msg_hdr = (struct msghdr){.msg_iov = &in[index], .msg_iovlen = 1};
        if (index == 3) break;
        out[index] = (struct iovec){texts[index], index + 1};
        sent[index].msg_hdr = (struct msghdr){.msg_iov = &out[index], .msg_iovlen = 1};
    }
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    FAILS(recvmmsg(ends[1], got, 4, MSG_DONTWAIT, NULL), EAGAIN);
    CHECK(sendmmsg(ends[0], sent, 3, 0) == 3 && sent[2].msg_len == 3);
    CHECK(recvmmsg(ends[1], got, 4, MSG_WAITFORONE, &(struct timespec){100}) == 3);
    CHECK(got[0].msg_len == 1 && got[1].msg_hdr.msg_flags == 0 && rooms[1][1] == 'c');
    CHECK(got[2].msg_len == 2 && got[2].msg_hdr.msg_flags == MSG_TRUNC);
}

int main(void) {
    char folder[] = "/tmp/linux-unix-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    RUN(messages_keep_their_bounds);
    RUN(datagrams_go_by_name);
    RUN(a_connection_knows_its_peer);
    RUN(closing_with_data_unread_resets);
    RUN(a_passed_file_shares_its_offset);
    RUN(descriptors_end_a_read_and_are_cut_to_fit);
    RUN(cycles_and_chains_in_flight_are_closed);
    RUN(credentials_go_with_data);
    RUN(messages_go_in_batches);
    CHECK(rmdir(folder) == 0);
}
