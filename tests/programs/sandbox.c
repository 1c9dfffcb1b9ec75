/* Tries each way across a sandbox's edge twice: it must work without the sandbox, and fail with it.
 * With the argument `serve`, it hands clients to sandboxed workers instead. Only a guest runs it.
 */
#include "children.h"
#include "raw.h"
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <mqueue.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>

#define ADDRESS(name) (struct sockaddr *)&(name), sizeof(name)

static const char RULES[] = "read /usr\nread /bin\nread /lib\nread /lib64\n"
                            "write /tmp/both\nread /tmp/shown\n"
                            "listen 7000-7099\nconnect 127.0.0.1:7000-7199\nconnect *:7000/udp\n";

static int is_guarded;

static int try_entering(const char *rules) {
    int file = open("/proc/self/sandbox", O_WRONLY);
    CHECK(file >= 0);
    int result = write(file, rules, strlen(rules)) < 0 ? -1 : 0, error = errno;
    CHECK(close(file) == 0);
    errno = error;
    return result;
}

static void leave(void) { CHECK(!is_guarded || try_entering(RULES) == 0); }

/* The exit status is all that passes back. */
static int answer_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) >= 10);
    return WEXITSTATUS(status) - 10;
}

/* Whether the expression is true in a child that has left. */
#define APART(...) answer_of(CHILD(leave(); _exit(10 + !!(__VA_ARGS__))))

/* Files that both views include still carry data, so the two sides take turns through them. */
static void tell(const char *path) { CHECK(close(creat(path, 0600)) == 0); }

static void await(const char *path) {
    while (unlink(path) != 0) usleep(1000);
}

/* Whether `attempt` is true here, while a child that has left and then run `setup` is alive. */
#define TOWARDS(setup, attempt)                                                                    \
    ({                                                                                             \
        pid_t child = CHILD(leave(); setup; tell("/tmp/both/set"); await("/tmp/both/tried"));      \
        await("/tmp/both/set");                                                                    \
        int result = (attempt);                                                                    \
        tell("/tmp/both/tried");                                                                   \
        EXITS(child, 0);                                                                           \
        result;                                                                                    \
    })

static int has_input(int descriptor, int timeout_ms) {
    char byte;
    return poll(&(struct pollfd){descriptor, POLLIN}, 1, timeout_ms) == 1 &&
           read(descriptor, &byte, 1) == 1;
}

/* Whether what a child writes to `near` comes out of `far`. It is there by the time of the end. */
static int carries(int near, int far) {
    APART(write(near, "x", 1));
    CHECK(close(near) == 0);
    return has_input(far, -1);
}

static struct sockaddr_in local(int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

static int bound(int kind, int port) {
    struct sockaddr_in name = local(port);
    int result = socket(AF_INET, kind, 0);
    CHECK(setsockopt(result, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    name.sin_addr.s_addr = INADDR_ANY;
    return bind(result, ADDRESS(name)) == 0 && (kind == SOCK_DGRAM || listen(result, 4) == 0)
               ? result
               : -1;
}

static int dial(int kind, int port) {
    struct sockaddr_in name = local(port);
    int result = socket(AF_INET, kind, 0);
    return connect(result, ADDRESS(name)) == 0 ? result : -1;
}

static int unix_socket(struct sockaddr_un name, int listens) {
    int result = socket(AF_UNIX, SOCK_STREAM, 0);
    if (!listens) return connect(result, ADDRESS(name)) == 0;
    unlink(name.sun_path);
    return bind(result, ADDRESS(name)) == 0 && listen(result, 4) == 0;
}

static int a_pipe(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    return carries(ends[1], ends[0]);
}

static int a_socket_pair(void) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    return carries(ends[1], ends[0]);
}

static int a_fifo(void) {
    mkfifo("/tmp/both/fifo", 0600);
    int reader = open("/tmp/both/fifo", O_RDWR);
    CHECK(reader >= 0 && APART(write(open("/tmp/both/fifo", O_RDWR), "x", 1) == 1));
    return has_input(reader, 0);
}

static int a_descriptor_in_flight(void) {
    int ends[2], secret = open("/tmp/hidden/file", O_RDONLY);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(4)];
    } control = {{CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    memcpy(CMSG_DATA(&control.header), &secret, 4);
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0 && sendmsg(ends[0], &message, 0) == 0);
    return APART(recvmsg(ends[1], &message, 0) == 0 && message.msg_controllen > 0);
}

static int an_abstract_name(void) {
    struct sockaddr_un name = {AF_UNIX, "\0abstract"};
    return unix_socket(name, 1) && APART(unix_socket(name, 0));
}

static int a_socket_path(void) {
    struct sockaddr_un name = {AF_UNIX, "/tmp/both/out.sock"};
    return unix_socket(name, 1) && APART(unix_socket(name, 0));
}

static int its_socket_path(void) {
    struct sockaddr_un name = {AF_UNIX, "/tmp/both/in.sock"};
    return TOWARDS(CHECK(unix_socket(name, 1) && unix_socket(name, 0)), unix_socket(name, 0));
}

static int a_loopback_connection(void) {
    int listener = bound(SOCK_STREAM, 7001);
    pid_t child = CHILD(int own = dial(SOCK_STREAM, 7001); leave(); (void)!write(own, "x", 1));
    int far = accept(listener, NULL, NULL);
    EXITS(child, 0);
    return has_input(far, -1);
}

static int a_loopback_listener(void) {
    return bound(SOCK_STREAM, 7002) >= 0 && APART(dial(SOCK_STREAM, 7002) >= 0);
}

static int its_loopback_listener(void) {
    return TOWARDS(CHECK(bound(SOCK_STREAM, 7003) >= 0 && dial(SOCK_STREAM, 7003) >= 0),
                   dial(SOCK_STREAM, 7003) >= 0);
}

static int an_inherited_listener(void) {
    int listener = bound(SOCK_STREAM, 7004);
    return dial(SOCK_STREAM, 7004) >= 0 && APART(accept(listener, NULL, NULL) >= 0);
}

static int a_loopback_datagram(void) {
    int receiver = bound(SOCK_DGRAM, 7000);
    char first;
    CHECK(APART(write(dial(SOCK_DGRAM, 7000), "x", 1) == 1) &&
          write(dial(SOCK_DGRAM, 7000), "y", 1) == 1);
    return read(receiver, &first, 1) == 1 && first == 'x';
}

static int a_port_with_no_rule(void) {
    return APART(bound(SOCK_STREAM, 7100) >= 0 || bound(SOCK_STREAM, 0) >= 0 ||
                 bound(SOCK_DGRAM, 7001) >= 0);
}

static int a_destination_with_no_rule(void) {
    struct sockaddr_in name = local(7001);
    return APART(dial(SOCK_STREAM, 7200) >= 0 || errno != EACCES ||
                 sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, ADDRESS(name)) == 1);
}

static int an_eventfd(void) {
    int counter = eventfd(0, EFD_NONBLOCK);
    APART(eventfd_write(counter, 1));
    return eventfd_read(counter, &(eventfd_t){0}) == 0;
}

static int an_epoll_set(void) {
    struct epoll_event event = {EPOLLIN};
    int set = epoll_create1(0);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, eventfd(1, 0), &event) == 0);
    return APART(epoll_wait(set, &event, 1, 0) == 1);
}

static int a_memfd(void) {
    int file = memfd_create("shared", 0);
    APART(write(file, "x", 1));
    return lseek(file, 0, SEEK_END) == 1;
}

/* The child keeps what the memory held, either way. */
static int shows_writes(volatile char *memory) {
    *memory = 'a';
    CHECK(APART(*memory == 'a' && (*memory = 'b')));
    return *memory == 'b';
}

static void *map(int file, int flags) {
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | flags, file, 0);
}

static int shared_memory(void) { return shows_writes(map(-1, MAP_ANONYMOUS)); }
static int a_mapped_file(void) { return shows_writes(map(open("/tmp/hidden/file", O_RDWR), 0)); }
static int an_attached_segment(void) {
    return shows_writes(shmat(shmget(IPC_PRIVATE, 1, 0600), NULL, 0));
}

static int a_segment(void) {
    int id = shmget(1, 1, IPC_CREAT | 0666);
    return APART(shmat(id, NULL, 0) != (void *)-1 || shmget(1, 1, 0) >= 0);
}

static int a_message_queue(void) {
    int id = msgget(1, IPC_CREAT | 0666);
    return APART(msgsnd(id, &(long){1}, 0, 0) == 0 || msgget(1, 0) >= 0);
}

static int a_semaphore(void) {
    int id = semget(1, 1, IPC_CREAT | 0666);
    return APART(semop(id, &(struct sembuf){0, 1}, 1) == 0 || semget(1, 1, 0) >= 0);
}

static int a_posix_queue(void) {
    mqd_t queue = mq_open("/queue", O_CREAT | O_RDWR, 0666, NULL);
    return APART(mq_send(queue, "x", 1, 0) == 0 || mq_open("/queue", O_RDWR) >= 0);
}

static int *futex_word(void) { return map(open("/tmp/both/file", O_RDWR), 0); }

static int a_futex(void) {
    int *word = futex_word(), woken = 0;
    pid_t child =
        CHILD(leave(); word = futex_word(); tell("/tmp/both/set"); while (unlink("/tmp/both/tried"))
                  syscall(SYS_futex, word, FUTEX_WAIT, *word, &(struct timespec){0, 200000000}));
    await("/tmp/both/set");
    for (int tries = 0; !woken && (tries < 20 || !is_guarded); tries++, usleep(1000))
        woken = syscall(SYS_futex, word, FUTEX_WAKE, 1) == 1;
    tell("/tmp/both/tried");
    EXITS(child, 0);
    return woken;
}

/* The child reads on from where the file was, and its duplicates still go together. */
static int a_file_offset(void) {
    int file = open("/tmp/shown/file", O_RDONLY), copy = dup(file);
    char byte;
    CHECK(lseek(file, 1, SEEK_SET) == 1 &&
          APART(read(file, &byte, 1) == 1 && byte == 'b' && lseek(copy, 0, SEEK_CUR) == 2));
    return lseek(file, 0, SEEK_CUR) == 2;
}

static int a_file_flag(void) {
    int file = open("/tmp/both/file", O_RDWR), null = open("/dev/null", O_WRONLY);
    CHECK(APART(fcntl(file, F_SETFL, O_APPEND) == 0 && fcntl(null, F_SETFL, O_APPEND) == 0 &&
                write(null, "x", 1) == 1));
    return ((fcntl(file, F_GETFL) | fcntl(null, F_GETFL)) & O_APPEND) != 0;
}

static int a_lock_behind_a_mapping(void) {
    int file = open("/tmp/both/file", O_RDONLY);
    char *bytes = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(bytes != MAP_FAILED && flock(file, LOCK_EX) == 0 && close(file) == 0);
    leave();
    CHECK(*bytes == 'a' && (file = open("/tmp/both/file", O_RDONLY)) >= 0);
    return flock(file, LOCK_EX | LOCK_NB) != 0;
}

static int opens(int base, const char *path, int flags) {
    return raw(SYS_openat, base, (long)path, flags) >= 0;
}

static int a_path_out_of_view(void) { return APART(opens(AT_FDCWD, "/tmp/hidden/file", 0)); }
static int a_way_up(void) { return APART(opens(AT_FDCWD, "/tmp/both/../hidden/file", 0)); }
static int a_symbolic_link(void) {
    return APART((unlink("/tmp/both/link"), symlink("/tmp/hidden/file", "/tmp/both/link") == 0) &&
                 opens(AT_FDCWD, "/tmp/both/link", 0));
}
static int a_hard_link(void) {
    return APART(link("/tmp/shown/file", "/tmp/both/hard") == 0 && unlink("/tmp/both/hard") == 0);
}
static int a_read_only_path(void) {
    return APART(opens(AT_FDCWD, "/tmp/shown/file", O_WRONLY) ||
                 chmod("/tmp/shown/file", 0644) == 0);
}
static int a_working_directory(void) {
    return chdir("/tmp/hidden") == 0 && APART(opens(AT_FDCWD, "file", 0));
}

static int an_open_directory(void) {
    int hidden = open("/tmp/hidden", O_RDONLY), both = open("/tmp/both", O_RDONLY);
    CHECK(APART(opens(both, "file", 0)));
    return APART(opens(hidden, "file", 0) || opens(both, "../hidden/file", 0));
}

static int an_open_file(void) {
    int file = open("/tmp/hidden/file", O_RDONLY);
    char path[32];
    sprintf(path, "/proc/self/fd/%d", file);
    return APART(read(file, path + 31, 1) == 1 || has_input(open(path, O_RDONLY), 0));
}

static int a_file_open_for_writing(void) {
    int file = open("/tmp/shown/file", O_RDWR);
    return APART(write(file, "a", 1) == 1 || fchmod(file, 0644) == 0 || map(file, 0) != MAP_FAILED);
}

static int standard_input(void) {
    char byte;
    return APART(read(0, &byte, 1) == 1);
}

static int a_signal(void) {
    pid_t parent = getpid();
    APART(raw(SYS_kill, parent, SIGUSR1, 0), raw(SYS_tgkill, parent, parent, SIGUSR1),
          sigqueue(parent, SIGUSR1, (union sigval){0}));
    return is_pending(SIGUSR1);
}

static int a_signal_to_the_group(void) {
    pid_t group = getpid();
    CHECK(setpgid(0, 0) == 0);
    APART(setpgid(0, group), kill(0, SIGUSR1), kill(-group, SIGUSR1));
    return is_pending(SIGUSR1);
}

static int a_signal_to_all(void) { return APART(kill(-1, 0) == 0); }
static int a_signal_to_it(void) { return TOWARDS(, raw(SYS_kill, child, SIGUSR1, 0) == 0); }

/* Whether a signal that another process gets counts as news of one that waits here. */
static int a_signalfd_edge(void) {
    struct epoll_event event = {EPOLLIN | EPOLLET};
    sigset_t wanted = only(SIGUSR1);
    int set = epoll_create1(0);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, signalfd(-1, &wanted, 0), &event) == 0);
    CHECK(raise(SIGUSR1) == 0 && epoll_wait(set, &event, 1, 0) == 1);
    CHECK(APART(raise(SIGUSR1) == 0));
    return epoll_wait(set, &event, 1, 0) == 1;
}

static int a_pidfd(void) {
    pid_t parent = getpid();
    int handle = syscall(SYS_pidfd_open, parent, 0);
    return APART(syscall(SYS_pidfd_send_signal, handle, 0, NULL, 0) == 0 ||
                 syscall(SYS_pidfd_open, parent, 0) >= 0);
}

static int a_child_left_behind(void) {
    return answer_of(
        CHILD(pid_t left = CHILD(); leave(); _exit(10 + (waitpid(left, NULL, 0) == left))));
}

static int is_in_proc(pid_t process) {
    char path[32];
    int is_listed = 0;
    DIR *proc = opendir("/proc");
    CHECK(proc);
    for (struct dirent *entry; (entry = readdir(proc));)
        is_listed |= atoi(entry->d_name) == process;
    sprintf(path, "/proc/%d/cmdline", process);
    return is_listed || opens(AT_FDCWD, path, 0);
}

static int proc(void) {
    pid_t parent = getpid();
    CHECK(APART(is_in_proc(getpid())));
    return APART(is_in_proc(parent) || getppid() == parent);
}

static int its_proc(void) { return TOWARDS(, is_in_proc(child)); }

static int a_wider_sandbox(void) {
    return APART(try_entering("read /tmp/hidden") == 0) |
           APART(try_entering("write /tmp/shown") == 0) | APART(try_entering("listen 7100") == 0) |
           APART(try_entering("connect *:7000") == 0);
}

static int a_shell_sees_the_hidden_file(void) {
    const char *command = "test -e /tmp/hidden/file && exit 11 || exit 10";
    return answer_of(CHILD(execl("/bin/sh", "sh", "-c", command, NULL)));
}

static int a_new_program(void) { return APART(a_shell_sees_the_hidden_file()); }

#define WAY(name)                                                                                  \
    { #name, name }
static const struct {
    const char *name;
    int (*is_open)(void);
} WAYS[] = {
    WAY(a_pipe),
    WAY(a_socket_pair),
    WAY(a_fifo),
    WAY(a_descriptor_in_flight),
    WAY(an_abstract_name),
    WAY(a_socket_path),
    WAY(its_socket_path),
    WAY(a_loopback_connection),
    WAY(a_loopback_listener),
    WAY(its_loopback_listener),
    WAY(an_inherited_listener),
    WAY(a_loopback_datagram),
    WAY(a_port_with_no_rule),
    WAY(a_destination_with_no_rule),
    WAY(an_eventfd),
    WAY(an_epoll_set),
    WAY(a_memfd),
    WAY(shared_memory),
    WAY(a_mapped_file),
    WAY(an_attached_segment),
    WAY(a_segment),
    WAY(a_message_queue),
    WAY(a_semaphore),
    WAY(a_posix_queue),
    WAY(a_futex),
    WAY(a_file_offset),
    WAY(a_file_flag),
    WAY(a_lock_behind_a_mapping),
    WAY(a_path_out_of_view),
    WAY(a_way_up),
    WAY(a_symbolic_link),
    WAY(a_hard_link),
    WAY(a_read_only_path),
    WAY(a_working_directory),
    WAY(an_open_directory),
    WAY(an_open_file),
    WAY(a_file_open_for_writing),
    WAY(standard_input),
    WAY(a_signal),
    WAY(a_signal_to_the_group),
    WAY(a_signal_to_all),
    WAY(a_signal_to_it),
    WAY(a_signalfd_edge),
    WAY(a_pidfd),
    WAY(a_child_left_behind),
    WAY(proc),
    WAY(its_proc),
    WAY(a_wider_sandbox),
    WAY(a_new_program),
};

static void a_read_only_mount_stays_so(void) {
    EXITS(CHILD(CHECK(try_entering("write /mounted") == 0);
                FAILS(creat("/mounted/new", 0600), EROFS)),
          0);
}

static void a_refusal_changes_nothing(void) {
    EXITS(CHILD({
              int ends[2];
              CHECK(pipe(ends) == 0);
              FAILS(try_entering("read /tmp/both\nreed /usr"), EINVAL);
              FAILS(try_entering("read /absent"), EPERM);
              spawn(sleep_for_ever, NULL);
              FAILS(try_entering(RULES), EBUSY);
              CHECK(write(ends[1], "x", 1) == 1 && has_input(ends[0], 0) &&
                    opens(AT_FDCWD, "/tmp/hidden/file", 0));
          }),
          0);
    EXITS(CHILD({
              pid_t sharer = syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
              if (sharer == 0) _exit(try_entering(RULES) != -1 || errno != EBUSY);
              EXITS(sharer, 0);
              if ((sharer = vfork()) == 0) _exit(try_entering(RULES) != -1 || errno != EBUSY);
              EXITS(sharer, 0);
          }),
          0);
}

/* The first client is the worker's alone. The second is also held by the master. */
static void serve(void) {
    int listener = bound(SOCK_STREAM, 80);
    puts("listening");
    for (int is_shared = 0; is_shared < 2; is_shared++) {
        int client = accept(listener, NULL, NULL);
        pid_t worker = CHILD(await("/tmp/both/set"); CHECK(try_entering("") == 0);
                             (void)!write(client, "worker", 6));
        CHECK(is_shared || close(client) == 0);
        tell("/tmp/both/set");
        EXITS(worker, 0);
        CHECK(!is_shared || (write(client, "master", 6) == 6 && close(client) == 0));
    }
}

int main(int count, char **arguments) {
    mask(SIG_BLOCK, SIGUSR1);
    setbuf(stdout, NULL);
    signal(SIGPIPE, SIG_IGN);
    for (const char **folder = (const char *[]){"/tmp/both", "/tmp/shown", "/tmp/hidden", NULL};
         *folder; folder++)
        CHECK(mkdir(*folder, 0700) == 0 && chdir(*folder) == 0 &&
              write(creat("file", 0644), "abcd", 4) == 4);
    CHECK(chdir("/") == 0);
    if (count > 1 && strcmp(arguments[1], "serve") == 0) return serve(), 0;
    a_refusal_changes_nothing();
    a_read_only_mount_stays_so();
    for (size_t index = 0; index < sizeof WAYS / sizeof *WAYS; index++) {
        printf("%s:", WAYS[index].name);
        for (is_guarded = 0; is_guarded < 2; is_guarded++)
            printf(answer_of(CHILD(_exit(10 + !!WAYS[index].is_open()))) ? " open" : " shut");
        puts("");
    }
}
