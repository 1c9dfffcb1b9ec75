/* /proc, and the links of /dev that lead into it. */
#include "posix.h"
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <sys/wait.h>

static char text[1 << 16], **arguments;

/* It lasts until the next but one. */
static const char *format(const char *pattern, ...) {
  static char rooms[2][512];
  static int turn;
  va_list values;
  va_start(values, pattern);
  vsnprintf(rooms[turn ^= 1], sizeof rooms[0], pattern, values);
  va_end(values);
  return rooms[turn];
}

static char *load(const char *path) {
  int file = open(path, O_RDONLY);
  long used = 0;
  CHECK(file >= 0);
  for (long got; (got = read(file, text + used, sizeof text - 1 - used)) > 0;)
    used += got;
  text[used] = 0;
  close(file);
  return text;
}

static char *target(const char *path) {
  long bytes = readlink(path, text, sizeof text);
  CHECK(bytes > 0);
  text[bytes] = 0;
  return text;
}

static int lists(const char *path, const char *name) {
  int count = 0;
  DIR *listing = opendir(path);
  CHECK(listing);
  for (struct dirent *entry; (entry = readdir(listing));)
    count += !strcmp(entry->d_name, name);
  closedir(listing);
  return count;
}

static void own_directory(void) {
  char here[256], program[256];
  CHECK(atoi(target("/proc/self")) == getpid() &&
        lists("/proc", format("%d", getpid())) == 1);
  CHECK(!strcmp(target("/proc/thread-self"),
                format("%d/task/%d", getpid(), gettid())));
  CHECK(!strcmp(target("/proc/self/cwd"), getcwd(here, sizeof here)));
  CHECK(!strcmp(target("/proc/self/root"), "/") &&
        lists("/proc/self/root/proc/..", "dev"));
  CHECK(!strcmp(target("/proc/self/exe"), realpath(arguments[0], program)));
  CHECK(!memcmp(load("/proc/self/exe"), "\177ELF", 4));
  CHECK(!strcmp(load("/proc/self/cmdline"), arguments[0]));
  CHECK(!strcmp(load("/proc/self/environ"), environ[0]));
  CHECK(strstr(load("/proc/self/maps"), program) && strstr(text, " [stack]\n"));
  CHECK(strstr(load("/proc/self/limits"), "\nMax open files            "));
  CHECK(strstr(load("/proc/mounts"), " /proc proc ") &&
        strstr(load("/proc/self/mountinfo"), " / / "));
  CHECK(write(open("/proc/self/comm", O_WRONLY), "renamed", 7) == 7);
  fputs(load("/proc/thread-self/comm"), stdout);
  FAILS(open("/proc/self/stat/", O_RDONLY), ENOTDIR);
  FAILS(open("/proc/self/new", O_WRONLY | O_CREAT, 0600), ENOENT);
  FAILS(mkdir("/proc", 0700), EEXIST);

  /* glibc finds the first thread's stack in `maps`. */
  pthread_attr_t attributes;
  char *stack;
  size_t bytes;
  CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);
  CHECK(pthread_attr_getstack(&attributes, (void **)&stack, &bytes) == 0);
  CHECK(stack < here && here < stack + bytes);
}

static void entering(void) {
  char here[256];
  struct statfs system;
  int before = open(".", O_RDONLY);
  CHECK(chdir("/proc/self/task") == 0 &&
        lists(".", format("%d", getpid())) == 1);
  CHECK(!strcmp(getcwd(here, sizeof here), format("/proc/%d/task", getpid())));
  CHECK(statfs(".", &system) == 0 && system.f_type == 0x9fa0);
  CHECK(!strcmp(load("../comm"), "renamed\n") &&
        access("../../../dev/null", W_OK) == 0);
  CHECK(mkdir(format("../fd/%d/made", before), 0700) == 0);
  CHECK(rename(format("../fd/%d/made", before),
               format("/dev/fd/%d/moved", before)) == 0);
  CHECK(fchdir(before) == 0 && rmdir("moved") == 0);
}

static void descriptors(void) {
  int ends[2], file = open("file", O_WRONLY | O_CREAT, 0600);
  char path[32];
  sprintf(path, "/dev/fd/%d", file);
  CHECK(write(file, "text", 4) == 4 && !strcmp(load(path), "text"));
  CHECK(lists("/dev/fd", format("%d", file)) == 1);
  CHECK(rename("file", "other") == 0 && unlink("other") == 0);
  puts(strrchr(target(path), '/'));
  CHECK(!strcmp(load(path), "text") && close(file) == 0);
  FAILS(access(path, F_OK), ENOENT);

  CHECK(pipe(ends) == 0 &&
        !strncmp(target(format("/dev/fd/%d", ends[0])), "pipe:[", 6));
  int writer = open(format("/dev/fd/%d", ends[0]), O_WRONLY);
  CHECK(close(ends[1]) == 0 && write(writer, "piped", 5) == 5 &&
        close(writer) == 0);
  CHECK(dup2(ends[0], 0) == 0 && read(0, text, 9) == 5 &&
        read(0, text, 9) == 0);
  FAILS(open(format("/dev/fd/%d", socket(AF_UNIX, SOCK_STREAM, 0)), O_RDWR),
        ENXIO);
}

static void another_process(void) {
  int id, parent, group, fields = 1;
  char state;
  pid_t child = fork();
  if (!child)
    _exit(raise(SIGSTOP));
  CHECK(waitpid(child, NULL, WUNTRACED) == child &&
        lists("/proc", format("%d", child)) == 1);
  load(format("/proc/%d/stat", child));
  CHECK(sscanf(text, "%d (renamed) %c %d %d", &id, &state, &parent, &group) ==
        4);
  CHECK(id == child && parent == getpid() && group == getpgrp());
  for (char *at = text; *at; at++)
    fields += *at == ' ';
  printf("%c, %d fields\n", state, fields);
  CHECK(!strcmp(load(format("/proc/%d/cmdline", child)), arguments[0]));
  int kept = open(format("/proc/%d/status", child), O_RDONLY);
  CHECK(kill(child, SIGKILL) == 0 &&
        waitid(P_PID, child, &(siginfo_t){}, WEXITED | WNOWAIT) == 0);
  CHECK(
      strstr(load(format("/proc/%d/status", child)), "\nState:\tZ (zombie)\n"));
  CHECK(!*load(format("/proc/%d/cmdline", child)) && wait(NULL) == child);
  FAILS(access(format("/proc/%d", child), F_OK), ENOENT);
  FAILS(read(kept, text, 9), ESRCH);
}

static void the_system(void) {
  struct utsname names;
  double up, idle;
  CHECK(uname(&names) == 0);
  CHECK(!strcmp(load("/proc/sys/kernel/osrelease"),
                format("%s\n", names.release)));
  CHECK(!strcmp(load("/proc/sys/kernel/hostname"),
                format("%s\n", names.nodename)));
  CHECK(strstr(load("/proc/version"), names.release) &&
        strstr(load("/proc/stat"), "\nbtime "));
  CHECK(sscanf(load("/proc/uptime"), "%lf %lf", &up, &idle) == 2 &&
        getloadavg(&up, 1) == 1);
  CHECK(strstr(load("/proc/cpuinfo"), "model name\t: ") &&
        strstr(load("/proc/meminfo"), "\nCached:"));
  CHECK(strlen(load("/proc/sys/kernel/random/uuid")) == 37 && text[14] == '4');
  CHECK(lists("/proc/sys/kernel", "pid_max") == 1 &&
        strstr(load("/proc/filesystems"), "\tproc\n"));
}

int main(int count, char **values) {
  (void)count;
  arguments = values;
  RUN(own_directory);
  RUN(entering);
  RUN(descriptors);
  RUN(another_process);
  RUN(the_system);
}
