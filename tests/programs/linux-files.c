/* Names, special nodes, unnamed files, status and extended attributes. */
#include "posix.h"
#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <utime.h>

#define FCHMODAT2 452

static struct stat status;

static int make(const char *name, const char *text) {
  int file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0644);
  CHECK(file >= 0 && write(file, text, strlen(text)) == (long)strlen(text));
  return file;
}

static int holds(int file, const char *text) {
  char room[64] = "";
  return pread(file, room, sizeof room - 1, 0) >= 0 && !strcmp(room, text);
}

static void devices(void) {
  const char *names[] = {"null", "zero", "full", "random", "urandom", "tty"};
  int found = 0, dev = open("/dev", O_RDONLY);
  DIR *listing = opendir("/dev");
  for (struct dirent *entry; (entry = readdir(listing));)
    for (int i = 0; i < 6; i++)
      found += !strcmp(entry->d_name, names[i]);
  CHECK(found == 6);
  for (int i = 0; i < 6; i++) {
    CHECK(fstatat(dev, names[i], &status, 0) == 0 && S_ISCHR(status.st_mode));
    printf("%s %u:%u\n", names[i], major(status.st_rdev),
           minor(status.st_rdev));
  }
  FAILS(write(open("/dev/full", O_WRONLY), "x", 1), ENOSPC);
  CHECK(symlink("/dev/null", "sink") == 0 && close(make("sink", "gone")) == 0);
  CHECK(getpwnam("nobody")->pw_uid == 65534 && getgrgid(0)->gr_gid == 0);
  CHECK(stat("/var/tmp", &status) == 0 && status.st_mode == (S_IFDIR | 01777));
}

static void special_nodes(void) {
  CHECK(syscall(SYS_mknod, "fifo", S_IFIFO | 0600, 0) == 0);
  CHECK(mknodat(AT_FDCWD, "socket", S_IFSOCK | 0600, 0) == 0 &&
        mknod("plain", 0600, 0) == 0);
  FAILS(mkfifo("plain", 0600), EEXIST);
  FAILS(open("socket", O_RDONLY), ENXIO);
  CHECK(stat("fifo", &status) == 0 && status.st_mode == (S_IFIFO | 0600));
  char room[4096];
  long bytes = syscall(SYS_getdents, open(".", O_RDONLY), room, sizeof room),
       kinds = 0;
  for (unsigned short length; bytes > 0;
       bytes -= length, memmove(room, room + length, bytes)) {
    memcpy(&length, room + 16, 2);
    if (!strcmp(room + 18, "fifo") || !strcmp(room + 18, "socket"))
      kinds += room[length - 1];
  }
  CHECK(kinds == DT_FIFO + DT_SOCK);
}

static void unnamed_files(void) {
  char path[32], target[64] = "";
  int file = open(".", O_TMPFILE | O_RDWR, 0600),
      never = open(".", O_TMPFILE | O_RDWR | O_EXCL, 0);
  CHECK(write(file, "kept", 4) == 4 && fstat(file, &status) == 0 &&
        status.st_nlink == 0);
  sprintf(path, "/proc/self/fd/%d", file);
  CHECK(linkat(AT_FDCWD, path, AT_FDCWD, "named", AT_SYMLINK_FOLLOW) == 0);
  CHECK(holds(open("named", O_RDONLY), "kept"));
  sprintf(path, "/proc/self/fd/%d", never);
  FAILS(linkat(AT_FDCWD, path, AT_FDCWD, "never", AT_SYMLINK_FOLLOW), ENOENT);

  file = memfd_create("notes", MFD_ALLOW_SEALING);
  sprintf(path, "/dev/fd/%d", file);
  CHECK(write(file, "four", 4) == 4 &&
        readlink(path, target, sizeof target) > 0);
  puts(target);
  CHECK(fcntl(file, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) ==
        0);
  int again = open(path, O_RDWR);
  CHECK(write(again, "F", 1) == 1 && holds(file, "Four") &&
        fcntl(again, F_GET_SEALS) == 7);
  FAILS(write(file, "+", 1), EPERM);
  FAILS(ftruncate(again, 1), EPERM);
  FAILS(open(path, O_RDWR | O_TRUNC), EPERM);
  FAILS(fcntl(memfd_create("", 0), F_ADD_SEALS, F_SEAL_GROW), EPERM);
}

static void exchange(void) {
  close(make("one", "1"));
  CHECK(mkdir("two", 0755) == 0 && mkdir("two/inner", 0755) == 0);
  FAILS(renameat2(AT_FDCWD, "two", AT_FDCWD, "two/inner", RENAME_EXCHANGE),
        EINVAL);
  FAILS(renameat2(AT_FDCWD, "one", AT_FDCWD, "none", RENAME_EXCHANGE), ENOENT);
  CHECK(renameat2(AT_FDCWD, "one", AT_FDCWD, "two/inner", RENAME_EXCHANGE) ==
        0);
  CHECK(holds(open("one/../two/inner", O_RDONLY), "1"));
  CHECK(stat("two", &status) == 0 && status.st_nlink == 2 && rmdir("one") == 0);
}

static void status_and_times(void) {
  struct statx it;
  close(make("dated", "12345"));
  CHECK(syscall(SYS_utime, "dated", &(struct utimbuf){1, 2}) == 0);
  CHECK(stat("dated", &status) == 0 && status.st_atime == 1 &&
        status.st_mtime == 2);
  CHECK(syscall(SYS_utimes, "dated", (struct timeval[]){{3, 4}, {5, 6}}) == 0);
  CHECK(stat("dated", &status) == 0 && status.st_mtim.tv_nsec == 6000);
  FAILS(syscall(SYS_utimes, "dated", (struct timeval[]){{0, 1000000}, {0, 0}}),
        EINVAL);
  CHECK(syscall(SYS_futimesat, AT_FDCWD, "dated",
                (struct timeval[]){{7, 0}, {8, 9}}) == 0);
  /* Linux has had it since 6.6. */
  CHECK(syscall(FCHMODAT2, AT_FDCWD, "dated", 0640, AT_SYMLINK_NOFOLLOW) == 0 ||
        (errno == ENOSYS && chmod("dated", 0640) == 0));
  CHECK(statx(AT_FDCWD, "dated", 0, STATX_BASIC_STATS, &it) == 0);
  CHECK(it.stx_ino == status.st_ino &&
        makedev(it.stx_dev_major, it.stx_dev_minor) == status.st_dev);
  printf("%o %llu %lld %lld.%u\n", it.stx_mode, it.stx_size,
         it.stx_atime.tv_sec, it.stx_mtime.tv_sec, it.stx_mtime.tv_nsec);
  FAILS(access("dated", X_OK), EACCES);
}

static void transfers(void) {
  char room[4] = "";
  int from = make("from", "abcdef"), to = make("to", "");
  off_t offset = 2;
  CHECK(copy_file_range(from, &offset, to, NULL, 99, 0) == 4 && offset == 6 &&
        holds(to, "cdef"));
  FAILS(copy_file_range(from, &(off_t){0}, from, &(off_t){1}, 3, 0), EINVAL);
  CHECK(pwritev2(to, &(struct iovec){"!", 1}, 1, 0, RWF_APPEND | RWF_DSYNC) ==
        1);
  CHECK(holds(to, "cdef!") && !(fcntl(to, F_GETFL) & O_APPEND));
  CHECK(preadv2(to, &(struct iovec){room, 3}, 1, -1, 0) == 1 && room[0] == '!');
  CHECK(sync_file_range(to, 0, 0, SYNC_FILE_RANGE_WRITE) == 0 &&
        syncfs(to) == 0);
  FAILS(sync_file_range(to, -1, 0, 0), EINVAL);
  CHECK(readahead(to, 0, 1) == 0);
  /* On the host it would wait for every disk. */
  if (access("/proc/self/sandbox", F_OK) == 0)
    CHECK(syscall(SYS_sync) == 0);

  int sparse = memfd_create("sparse", 0);
  CHECK(pwrite(sparse, "x", 1, 8 << 20) == 1 &&
        ftruncate(sparse, 16 << 20) == 0);
  CHECK(lseek(sparse, 5, SEEK_HOLE) == 5 &&
        lseek(sparse, 5, SEEK_DATA) == 8 << 20);
  CHECK(lseek(sparse, 8 << 20, SEEK_HOLE) < 12 << 20);
  FAILS(lseek(sparse, 12 << 20, SEEK_DATA), ENXIO);
}

static void attributes(void) {
  char room[64];
  int file = make("marked", "");
  if (setxattr("marked", "user.a", "one", 3, XATTR_CREATE) != 0) {
    CHECK(errno == EOPNOTSUPP && access("/proc/self/sandbox", F_OK) != 0);
    fputs("skipped: the host's folder has no extended attributes\n", stderr);
    return;
  }
  FAILS(lsetxattr("marked", "user.a", "", 0, XATTR_CREATE), EEXIST);
  FAILS(fsetxattr(file, "user.b", "", 0, XATTR_REPLACE), ENODATA);
  FAILS(lsetxattr("sink", "user.a", "", 0, 0), EPERM);
  FAILS(setxattr("marked", "other.a", "", 0, 0), EOPNOTSUPP);
  CHECK(fsetxattr(file, "user.b", "", 0, 0) == 0 &&
        lsetxattr("marked", "user.c", "3", 1, 0) == 0);
  CHECK(getxattr("marked", "user.a", NULL, 0) == 3 &&
        lgetxattr("marked", "user.b", room, 9) == 0);
  CHECK(fgetxattr(file, "user.a", room, 3) == 3 && !memcmp(room, "one", 3));
  FAILS(getxattr("marked", "user.a", room, 2), ERANGE);
  long bytes = listxattr("marked", room, sizeof room);
  CHECK(memmem(room, bytes, "user.b", 7) &&
        llistxattr("marked", NULL, 0) == bytes);
  CHECK(removexattr("marked", "user.a") == 0 &&
        lremovexattr("marked", "user.b") == 0);
  CHECK(fremovexattr(file, "user.c") == 0 &&
        flistxattr(file, NULL, 0) == bytes - 21);
  FAILS(fgetxattr(file, "user.a", room, 3), ENODATA);
}

static void owners(void) {
  CHECK(mkdir("common", 0777) == 0 && chmod("common", 0777) == 0 &&
        chdir("common") == 0);
  if (setegid(33) != 0 || seteuid(33) != 0)
    CHECK(errno == EPERM || errno == EINVAL);
  close(make("file", ""));
  CHECK(mkdir("folder", 0700) == 0 && symlink("x", "link") == 0 &&
        mkfifo("fifo", 0600) == 0);
  for (const char **name =
           (const char *[]){"file", "folder", "link", "fifo", NULL};
       *name; name++)
    CHECK(lstat(*name, &status) == 0 && status.st_uid == geteuid() &&
          status.st_gid == getegid());
}

int main(void) {
  RUN(devices);
  RUN(special_nodes);
  RUN(unnamed_files);
  RUN(exchange);
  RUN(status_and_times);
  RUN(transfers);
  RUN(attributes);
  RUN(owners);
}
