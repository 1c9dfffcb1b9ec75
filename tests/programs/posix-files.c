/* Files, directories, descriptors and the special files. It works below the current directory. */
#include "posix.h"
#include <dirent.h>
#include <fcntl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>

static int create(const char *path, const char *text) {
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0666);
    CHECK(file >= 0 && write(file, text, strlen(text)) == (ssize_t)strlen(text));
    return file;
}

static int holds(int file, const char *text) {
    char found[64] = "";
    return pread(file, found, sizeof found - 1, 0) == (ssize_t)strlen(text) && !strcmp(found, text);
}

static void duplicates_share_an_offset_and_flags_but_not_close_on_exec(void) {
    int file = create("shared", "abc"), copy = fcntl(file, F_DUPFD_CLOEXEC, 40);
    CHECK(copy == 40 && fcntl(copy, F_GETFD) == FD_CLOEXEC && fcntl(file, F_GETFD) == 0);
    CHECK(lseek(copy, -2, SEEK_CUR) == 1 && write(file, "X", 1) == 1);
    CHECK(fcntl(copy, F_SETFL, O_APPEND) == 0 && write(file, "Y", 1) == 1 && holds(copy, "aXcY"));
    CHECK((fcntl(file, F_GETFL) & (O_ACCMODE | O_APPEND)) == (O_RDWR | O_APPEND));
    FAILS(lseek(file, -5, SEEK_END), EINVAL);
    FAILS(dup3(file, file, 0), EINVAL);
    CHECK(close(file) == 0 && dup(copy) == file && close(file) == 0 && close(copy) == 0);
    FAILS(close(copy), EBADF);
    file = open("shared", O_RDONLY);
    FAILS(write(file, "x", 1), EBADF);
    FAILS(ftruncate(file, 0), EINVAL);
    FAILS(open("shared", O_CREAT | O_EXCL | O_WRONLY, 0600), EEXIST);
    FAILS(open("shared/below", O_RDONLY), ENOTDIR);
    CHECK(unlink("shared") == 0 && holds(file, "aXcY") && close(file) == 0);
}

static void large_and_scattered_transfers_arrive_whole(void) {
    static char out[700000], in[sizeof out];
    for (size_t i = 0; i < sizeof out; i++)
        out[i] = i % 251;
    int file = create("large", ""), copy = create("copy", "");
    struct iovec pieces[] = {{out, 3}, {NULL, 0}, {out + 3, 400000}, {out + 400003, 299997}};
    CHECK(writev(file, pieces, 4) == sizeof out && fsync(file) == 0);
    off_t offset = 0;
    CHECK(sendfile(copy, file, &offset, 1 << 20) == sizeof out && offset == sizeof out);
    struct iovec rooms[] = {{in, 200001}, {in + 200001, sizeof in - 200001}};
    CHECK(preadv(copy, rooms, 2, 0) == sizeof in && memcmp(in, out, sizeof in) == 0);
    CHECK(ftruncate(file, 2) == 0 && pwrite(file, "z", 1, 9) == 1);
    CHECK(pread(file, in, 99, 0) == 10 && memcmp(in, "\0\1\0\0\0\0\0\0\0z", 10) == 0);
    struct flock lock = {.l_type = F_WRLCK};
    CHECK(fcntl(file, F_SETLK, &lock) == 0 && fcntl(file, F_GETLK, &lock) == 0 &&
          lock.l_type == F_UNLCK);
    CHECK(!close(file) && !close(copy) && !unlink("large") && !unlink("copy"));
}

static void names_and_status_follow_changes(void) {
    struct stat status, other;
    char text[4096];
    umask(027);
    CHECK(mkdir("folder", 0777) == 0);
    int folder = open("folder", O_RDONLY | O_DIRECTORY), file = create("folder/a", "hello");
    CHECK(fstatat(folder, "a", &status, 0) == 0 && status.st_mode == (S_IFREG | 0640) &&
          status.st_size == 5);
    CHECK(symlinkat("b", folder, "link") == 0 && renameat(folder, "a", AT_FDCWD, "folder/b") == 0);
    CHECK(stat("folder/link", &other) == 0 && other.st_ino == status.st_ino);
    CHECK(lstat("folder/link", &other) == 0 && S_ISLNK(other.st_mode));
    CHECK(readlink("folder/link", text, sizeof text) == 1 && text[0] == 'b');
    FAILS(access("folder/b", X_OK), EACCES);
    CHECK(fchmod(file, 0700) == 0 && access("folder/b", R_OK | W_OK | X_OK) == 0);
    CHECK(futimens(file, (struct timespec[]){{0, UTIME_OMIT}, {1000, 0}}) == 0);
    CHECK(linkat(folder, "b", folder, "c", 0) == 0 && fstat(file, &status) == 0);
    CHECK(status.st_mtime == 1000 && status.st_nlink == 2);
    FAILS(rmdir("folder"), ENOTEMPTY);
    FAILS(stat("", &status), ENOENT);
    FAILS(fchdir(file), ENOTDIR);
    CHECK(fchdir(folder) == 0 && getcwd(text, sizeof text) &&
          !strcmp(strrchr(text, '/'), "/folder"));
    CHECK(getcwd(text, 3) == NULL && errno == ERANGE);
    CHECK(!unlink("b") && !unlink("c") && !unlink("link") && !chdir("..") && !rmdir("folder"));
    CHECK(!close(file) && !close(folder));
}

static void a_listing_has_each_name_once_even_as_they_are_removed(void) {
    enum { FILES = 500 };
    char name[32], seen[FILES] = {0};
    CHECK(mkdir("many", 0700) == 0);
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "many/%d", i);
        close(create(name, ""));
    }
    DIR *listing = opendir("many");
    for (struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            CHECK(!seen[atoi(entry->d_name)]++ && unlinkat(dirfd(listing), entry->d_name, 0) == 0);
    CHECK(!memchr(seen, 0, FILES) && closedir(listing) == 0 && rmdir("many") == 0);
}

static void the_descriptor_limit_holds(void) {
    struct rlimit original;
    CHECK(getrlimit(RLIMIT_NOFILE, &original) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, original.rlim_max}) == 0);
    int first = dup(1), last = first;
    for (int next; (next = dup(1)) >= 0;)
        last = next;
    CHECK(errno == EMFILE && last == 99);
    FAILS(open("refused", O_CREAT | O_WRONLY, 0600), EMFILE);
    FAILS(access("refused", F_OK), ENOENT);
    CHECK(setrlimit(RLIMIT_NOFILE, &original) == 0 && dup(1) == 100);
    while (first <= 100)
        close(first++);
}

static void special_files_work(void) {
    char first[32] = "x", second[32];
    struct stat status;
    int devices = open("/dev", O_RDONLY), null = openat(devices, "null", O_RDWR);
    CHECK(write(null, first, 9) == 9 && read(null, first, 9) == 0 && !isatty(null));
    CHECK(stat("/dev/../dev/null", &status) == 0 && S_ISCHR(status.st_mode));
    CHECK(read(open("/dev/zero", O_RDONLY), first, 32) == 32 && first[0] == 0);
    CHECK(read(open("/dev/urandom", O_RDONLY), first, 32) == 32 && getrandom(second, 32, 0) == 32);
    CHECK(memcmp(first, second, 32) != 0);
    long total_kib = 0, sockets = -1;
    CHECK(fscanf(fopen("/proc/meminfo", "r"), "MemTotal: %ld kB", &total_kib) == 1 &&
          total_kib > 0);
    CHECK(fscanf(fopen("/proc/net/sockstat", "r"), "sockets: used %ld", &sockets) == 1 &&
          sockets >= 0);
    CHECK(holds(create("null", "ordinary"), "ordinary") && unlink("null") == 0);
}

int main(void) {
    RUN(duplicates_share_an_offset_and_flags_but_not_close_on_exec);
    RUN(large_and_scattered_transfers_arrive_whole);
    RUN(names_and_status_follow_changes);
    RUN(a_listing_has_each_name_once_even_as_they_are_removed);
    RUN(the_descriptor_limit_holds);
    RUN(special_files_work);
}
