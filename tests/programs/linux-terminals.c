/* Pseudo-terminals: editing, raw mode, job control and hanging up. */
#include "posix.h"
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>

static int master, slave;

static void type(const char *keys) {
  CHECK(write(master, keys, strlen(keys)) == (long)strlen(keys));
}

/* Linux may deliver it in pieces. */
static void expect(int end, const char *text) {
  char room[64] = "";
  for (long used = 0, got; used < (long)strlen(text); used += got)
    CHECK((got = read(end, room + used, strlen(text) - used)) > 0);
  CHECK(!strcmp(room, text));
}

static void lines_are_edited_and_echoed(void) {
  char room[16];
  CHECK(openpty(&master, &slave, NULL, NULL, &(struct winsize){24, 80, 0, 0}) ==
        0);
  CHECK(isatty(slave) && !strcmp(ttyname(slave), ptsname(master)));
  type("ax\177b\rsecond\n\004");
  CHECK(read(slave, room, sizeof room) == 3 && !memcmp(room, "ab\n", 3));
  CHECK(read(slave, room, sizeof room) == 7 &&
        read(slave, room, sizeof room) == 0);
  expect(master, "ax\b \bb\r\nsecond\r\n");
}

static void raw_mode_passes_everything(void) {
  struct termios cooked, raw;
  CHECK(tcgetattr(slave, &cooked) == 0);
  printf("%o %o %o\n", cooked.c_iflag, cooked.c_oflag, cooked.c_lflag);
  raw = cooked;
  cfmakeraw(&raw);
  CHECK(tcsetattr(slave, TCSADRAIN, &raw) == 0);
  type("\003\r\177");
  expect(slave, "\003\r\177");
  CHECK(write(slave, "\n", 1) == 1);
  expect(master, "\n");
  CHECK(tcsetattr(slave, TCSAFLUSH, &cooked) == 0);
}

static pid_t start_session(void) {
  pid_t child = fork();
  if (child)
    return expect(master, "!"), child;
  struct winsize size;
  signal(SIGINT, SIG_DFL);
  signal(SIGHUP, SIG_DFL);
  CHECK(close(master) == 0 && setsid() > 0);
  FAILS(open("/dev/tty", O_RDWR), ENXIO);
  FAILS(tcgetpgrp(slave), ENOTTY);
  CHECK(ioctl(slave, TIOCSCTTY, 0) == 0 && tcgetpgrp(slave) == getpid());
  CHECK(tcsetpgrp(slave, getpid()) == 0 && tcgetsid(slave) == getpid());
  CHECK(ioctl(slave, TIOCGWINSZ, &size) == 0 && size.ws_col == 80);
  CHECK(write(open("/dev/tty", O_RDWR), "!", 1) == 1);
  for (;;)
    pause();
}

static void a_session_is_interrupted_and_hung_up(void) {
  int status;
  pid_t child = start_session();
  type("\003");
  CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGINT);
  CHECK(openpty(&master, &slave, NULL, NULL, &(struct winsize){24, 80, 0, 0}) ==
        0);
  child = start_session();
  CHECK(close(master) == 0 && waitpid(child, &status, 0) == child &&
        WTERMSIG(status) == SIGHUP);
  FAILS(write(slave, "x", 1), EIO);
  CHECK(openpty(&master, &slave, NULL, NULL, NULL) == 0 && close(slave) == 0);
  FAILS(read(master, &status, 1), EIO);
}

int main(void) {
  RUN(lines_are_edited_and_echoed);
  RUN(raw_mode_passes_everything);
  RUN(a_session_is_interrupted_and_hung_up);
}
