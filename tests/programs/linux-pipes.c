/* Pipes, FIFOs, locks, epoll sets and SIGIO between processes. */
#include "posix.h"
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define IN_CHILD(...)                                                          \
  ({                                                                           \
    pid_t child = fork();                                                      \
    if (!child) {                                                              \
      __VA_ARGS__;                                                             \
      _exit(0);                                                                \
    }                                                                          \
    child;                                                                     \
  })

static int ending(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

static int gives(int file, const char *text) {
  char room[64] = "";
  return read(file, room, sizeof room - 1) >= 0 && !strcmp(room, text);
}

static int events(int file) {
  struct pollfd entry = {file, POLLIN | POLLOUT, 0};
  CHECK(poll(&entry, 1, 0) >= 0);
  return entry.revents;
}

static void fifos(void) {
  CHECK(mkfifo("fifo", 0600) == 0);
  FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
  int reader = open("fifo", O_RDONLY | O_NONBLOCK);
  CHECK(events(reader) == 0 && gives(reader, ""));
  CHECK(close(open("fifo", O_WRONLY)) == 0 && events(reader) == POLLHUP &&
        close(reader) == 0);

  pid_t writer =
      IN_CHILD(CHECK(write(open("fifo", O_WRONLY | O_TRUNC), "met", 3) == 3));
  reader = open("fifo", O_RDONLY);
  CHECK(gives(reader, "met") && gives(reader, "") && ending(writer) == 0 &&
        close(reader) == 0);

  int both = open("fifo", O_RDWR);
  CHECK(write(both, "lost", 4) == 4 && events(both) == (POLLIN | POLLOUT) &&
        close(both) == 0);
  CHECK(events(open("fifo", O_RDWR)) == POLLOUT);
}

static void small_writes_are_whole(void) {
  enum { WRITERS = 3, BLOCKS = 40, BYTES = 4000 };
  static char block[BYTES];
  int ends[2];
  CHECK(pipe(ends) == 0);
  for (int i = 0; i < WRITERS; i++)
    IN_CHILD(memset(block, 'a' + i, BYTES); for (int n = 0; n < BLOCKS; n++)
                 CHECK(write(ends[1], block, BYTES) == BYTES));
  close(ends[1]);
  FILE *stream = fdopen(ends[0], "r");
  int count = 0;
  for (; fread(block, BYTES, 1, stream); count++)
    CHECK(!memcmp(block, block + 1, BYTES - 1));
  CHECK(count == WRITERS * BLOCKS);
  while (wait(NULL) > 0) {
  }
}

static void a_writer_with_no_reader_dies(void) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  pid_t writer = IN_CHILD(signal(SIGPIPE, SIG_DFL); close(ends[0]);
                          while (write(ends[1], (char[999]){}, 999) > 0){});
  close(ends[0]);
  CHECK(WTERMSIG(ending(writer)) == SIGPIPE);
}

static void splicing(void) {
  int a[2], b[2], pair[2], file = open("file", O_RDWR | O_CREAT, 0600);
  off_t offset = 1;
  CHECK(pipe(a) == 0 && pipe(b) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  FAILS(splice(a[0], NULL, b[1], NULL, 9, SPLICE_F_NONBLOCK), EAGAIN);
  FAILS(splice(a[0], &offset, b[1], NULL, 9, 0), ESPIPE);
  FAILS(splice(file, NULL, pair[0], NULL, 9, 0), EINVAL);
  CHECK(vmsplice(a[1], &(struct iovec){"abcd", 4}, 1, 0) == 4);
  CHECK(tee(a[0], b[1], 2, 0) == 2 && gives(b[0], "ab"));
  CHECK(splice(a[0], NULL, file, NULL, 99, 0) == 4 &&
        lseek(file, 0, SEEK_CUR) == 4);
  CHECK(splice(file, &offset, a[1], NULL, 99, 0) == 3 && offset == 4);
  CHECK(splice(a[0], NULL, pair[0], NULL, 99, 0) == 3);
  CHECK(splice(pair[1], NULL, b[1], NULL, 99, 0) == 3 && gives(b[0], "bcd"));
  pid_t writer = IN_CHILD(CHECK(write(a[1], "late", 4) == 4));
  CHECK(splice(a[0], NULL, b[1], NULL, 99, 0) == 4 && gives(b[0], "late") &&
        ending(writer) == 0);
}

static void locks(void) {
  int file = open("file", O_RDWR);
  struct flock lock = {.l_type = F_WRLCK};
  CHECK(fcntl(file, F_SETLK, &lock) == 0 && flock(file, LOCK_EX) == 0);
  /* A child has the description's lock and not the process's, and its exit ends
   * neither. */
  for (int i = 0; i < 2; i++)
    CHECK(ending(IN_CHILD(
              FAILS(fcntl(file, F_SETLK, &lock), EAGAIN); CHECK(
                  fcntl(file, F_GETLK, &lock) == 0 && lock.l_pid == getppid());
              CHECK(flock(file, LOCK_EX | LOCK_NB) == 0);
              FAILS(flock(open("file", O_RDWR), LOCK_SH | LOCK_NB), EAGAIN))) ==
          0);
  pid_t waiter = IN_CHILD(CHECK(fcntl(file, F_SETLKW, &lock) == 0));
  close(open("file", O_RDONLY));
  CHECK(ending(waiter) == 0 && fcntl(file, F_SETLK, &lock) == 0);
}

static void a_set_is_shared_with_a_child(void) {
  int ends[2], set = epoll_create1(0);
  struct epoll_event event = {EPOLLIN | EPOLLEXCLUSIVE, {.u32 = 7}};
  CHECK(pipe(ends) == 0);
  CHECK(ending(IN_CHILD(
            CHECK(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event) == 0))) == 0);
  CHECK(syscall(SYS_epoll_pwait2, set, &event, 1, &(struct timespec){0, 1000},
                NULL, 8) == 0);
  pid_t writer = IN_CHILD(CHECK(write(ends[1], "x", 1) == 1));
  event.data.u32 = 0;
  CHECK(syscall(SYS_epoll_pwait2, set, &event, 1, NULL, NULL, 8) == 1 &&
        event.data.u32 == 7);
  CHECK(ending(writer) == 0);
}

static void an_owner_is_signalled(void) {
  int pair[2];
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGIO);
  CHECK(sigprocmask(SIG_BLOCK, &set, NULL) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  CHECK(ioctl(pair[0], FIOASYNC, &(int){1}) == 0 &&
        fcntl(pair[0], F_SETOWN, getpid()) == 0);
  CHECK(fcntl(pair[0], F_GETOWN) == getpid() &&
        fcntl(pair[0], F_GETFL) & O_ASYNC);
  CHECK(ending(IN_CHILD(CHECK(write(pair[1], "x", 1) == 1))) == 0);
  CHECK(sigtimedwait(&set, NULL, &(struct timespec){0}) == SIGIO);
  CHECK(fcntl(pair[0], F_SETFL, 0) == 0 && write(pair[1], "x", 1) == 1);
  FAILS(sigtimedwait(&set, NULL, &(struct timespec){0}), EAGAIN);
}

int main(void) {
  RUN(fifos);
  RUN(small_writes_are_whole);
  RUN(a_writer_with_no_reader_dies);
  RUN(splicing);
  RUN(locks);
  RUN(a_set_is_shared_with_a_child);
  RUN(an_owner_is_signalled);
}
