/* Keeps every shipped component's callers busy, and goes on whatever they are told. It believes no
 * result, so only the system under it can crash. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <caisson/time.h>

enum { ROUNDS = 400, FOCUSED_REPEATS = 40, FIRST_FREE_DESCRIPTOR = 3, ALARM_MICROSECONDS = 500 };

static char data[8192];
static unsigned turn;

static size_t length(void) { return 1 + turn++ * 613 % 3000; }

/* The shipped components ask `time` only as they start. */
static void clocks(void) {
    uint64_t ns;
    time_monotonic_ns(&ns);
    time_wall_ns(&ns);
    time_cpu_ns(&ns);
}

static void files(void) {
    struct stat status;
    struct statfs system;
    mkdir("/tmp/d", 0755);
    int folder = open("/tmp/d", O_RDONLY | O_DIRECTORY);
    int file = openat(folder, "a", O_RDWR | O_CREAT | O_TRUNC, 0644);
    int log = open("/tmp/d/log", O_WRONLY | O_CREAT | O_APPEND, 0644);
    write(file, data, length());
    pwrite(file, data, length(), 5000);
    write(log, data, length());
    lseek(file, -1, SEEK_END);
    read(file, data, length());
    pread(file, data, length(), 0);
    lseek(file, 0, SEEK_SET);
    sendfile(log, file, NULL, length());
    fallocate(file, 0, 0, length());
    ftruncate(file, length());
    fsync(file);
    fstat(file, &status);
    fstatfs(file, &system);
    fchmod(file, 0600);
    symlinkat("../d/a", folder, "s");
    readlinkat(folder, "s", data, length());
    stat("/tmp/d/s", &status);
    chmod("/tmp/d/s", 0640);
    linkat(folder, "a", folder, "b", 0);
    rename("/tmp/d/b", "/tmp/c");
    syscall(SYS_getdents64, folder, data, length());
    syscall(SYS_getdents64, folder, data, length());
    fchdir(folder);
    syscall(SYS_getcwd, data, length());
    chdir("..");
    const char *names[] = {"/tmp/c", "/tmp/d/a", "/tmp/d/s", "/tmp/d/log"};
    for (int index = 0; index < 4; index++) unlink(names[index]);
    rmdir("/tmp/d");
}

static int open_socket(int type) { return socket(AF_INET, type | SOCK_NONBLOCK, 0); }

static void sockets(void) {
    struct sockaddr_in own = {AF_INET, htons(1024 + turn++ % 30000), {htonl(INADDR_LOOPBACK)}}, peer;
    struct sockaddr *address = (void *)&own, *other = (void *)&peer;
    struct epoll_event event = {EPOLLIN | EPOLLOUT};
    socklen_t bytes = sizeof peer;
    int on = 1, value, set = epoll_create1(0), listener = open_socket(SOCK_STREAM);
    int client = open_socket(SOCK_STREAM), datagrams = open_socket(SOCK_DGRAM);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    bind(listener, address, sizeof own);
    listen(listener, 4);
    epoll_ctl(set, EPOLL_CTL_ADD, client, &event);
    connect(client, address, sizeof own);
    sched_yield();
    int server = accept4(listener, other, &bytes, SOCK_NONBLOCK);
    epoll_wait(set, &event, 1, 0);
    write(client, data, length());
    bind(datagrams, address, sizeof own);
    sendto(datagrams, data, length() % 1400, 0, address, sizeof own);
    sched_yield();
    poll(&(struct pollfd){server, POLLIN}, 1, 0);
    ioctl(server, FIONREAD, &value);
    recv(server, data, length(), MSG_PEEK);
    read(server, data, length());
    recvfrom(datagrams, data, length(), 0, other, &(socklen_t){sizeof peer});
    getsockname(client, other, &(socklen_t){sizeof peer});
    getpeername(client, other, &(socklen_t){sizeof peer});
    getsockopt(client, SOL_SOCKET, SO_ERROR, &value, &(socklen_t){sizeof value});
    getsockopt(client, IPPROTO_TCP, TCP_NODELAY, &value, &(socklen_t){sizeof value});
    shutdown(client, SHUT_WR);
    setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

/* Broadcasts need no neighbour, and end at the other side of the run's private link. */
static void frames(void) {
    struct sockaddr_in all = {AF_INET, htons(9), {INADDR_BROADCAST}};
    int on = 1, datagrams = open_socket(SOCK_DGRAM);
    setsockopt(datagrams, SOL_SOCKET, SO_BROADCAST, &on, sizeof on);
    for (int count = 0; count < 16; count++) {
        sendto(datagrams, data, length() % 1400, 0, (void *)&all, sizeof all);
        sched_yield();
    }
}

static void console(void) {
    for (int count = 0; count < 16; count++) {
        write(STDOUT_FILENO, "ok\n", 3);
        poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0);
        read(STDIN_FILENO, data, length());
        isatty(STDOUT_FILENO);
    }
}

static void entropy(void) {
    for (int count = 0; count < 32; count++) getrandom(data, length() % 300, 0);
}

static void waiting(void) {
    frames();
    nanosleep(&(struct timespec){0, 1000}, NULL);
}

static void ignore(int number) { (void)number; }

int main(void) {
    /* Each part, and the components that it is repeated for. */
    static const struct {
        void (*run)(void);
        const char *components[3];
    } parts[] = {
        {files, {"vfs", "ramfs", "hostfs"}},
        {clocks, {"time"}},
        {sockets, {"net"}},
        {frames, {"netdev"}},
        {console, {"console"}},
        {entropy, {"random"}},
        {waiting, {"sched"}},
    };
    const char *focus = getenv("CAISSON_FUZZ_COMPONENT");
    /* The alarm ends any wait for something that a false answer has promised. */
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    ualarm(ALARM_MICROSECONDS, ALARM_MICROSECONDS);
    signal(SIGPIPE, SIG_IGN);
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) {
            int repeats = 1;
            for (int each = 0; each < 3; each++) {
                const char *name = parts[index].components[each];
                if (focus && name && !strcmp(name, focus)) repeats = FOCUSED_REPEATS;
            }
            while (repeats--) {
                parts[index].run();
                syscall(SYS_close_range, FIRST_FREE_DESCRIPTOR, ~0u, 0);
            }
        }
    }
    return 0;
}
