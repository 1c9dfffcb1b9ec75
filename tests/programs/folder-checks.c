/* What a file system that knows files by name gets wrong. It works below the current directory. */
#include "posix.h"
#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

static int create(const char *path, const char *text) {
    int file = open(path, O_RDWR | O_CREAT | O_EXCL, 0644);
    CHECK(file >= 0 && write(file, text, strlen(text)) == (ssize_t)strlen(text));
    return file;
}

static int holds(int file, const char *bytes, size_t length) {
    char found[64];
    struct stat status;
    return pread(file, found, sizeof found, 0) == (ssize_t)length &&
           !memcmp(found, bytes, length) && !fstat(file, &status) &&
           status.st_size == (off_t)length;
}

static void an_open_file_outlives_its_name(void) {
    struct stat status;
    int file = create("gone", "abcdef");
    CHECK(unlink("gone") == 0 && fstat(file, &status) == 0 && status.st_nlink == 0);
    int successor = create("gone", "new");
    CHECK(write(file, "g", 1) == 1 && holds(file, "abcdefg", 7) && fsync(file) == 0);
    CHECK(ftruncate(file, 2) == 0 && holds(file, "ab", 2));
    CHECK(ftruncate(file, 4) == 0 && pwrite(file, "z", 1, 5) == 1 && holds(file, "ab\0\0\0z", 6));
    CHECK(fcntl(file, F_SETFL, O_APPEND) == 0 && write(file, "!", 1) == 1);
    CHECK(holds(file, "ab\0\0\0z!", 7) && lseek(file, 0, SEEK_CUR) == 7);
    CHECK(fchmod(file, 0600) == 0 && fstat(file, &status) == 0 && (status.st_mode & 0777) == 0600);
    CHECK(holds(successor, "new", 3) && !stat("gone", &status) && (status.st_mode & 0777) == 0644);
    CHECK(!close(file) && !close(successor) && !unlink("gone"));
}

static void an_open_file_is_not_the_one_that_replaces_it(void) {
    int old = create("current", "old text"), new = create("next", "new");
    CHECK(rename("next", "current") == 0 && holds(old, "old text", 8) && holds(new, "new", 3));
    CHECK(ftruncate(old, 1) == 0 && ftruncate(new, 2) == 0);
    CHECK(holds(old, "o", 1) && holds(new, "ne", 2));
    CHECK(link("current", "other") == 0 && rename("current", "other") == 0);
    CHECK(unlink("current") == 0 && ftruncate(new, 1) == 0 && holds(new, "n", 1));
    CHECK(link("other", "last") == 0 && unlink("other") == 0 && fchmod(new, 0600) == 0);
    CHECK(!close(old) && !close(new) && !unlink("last"));
}

static void an_open_directory_follows_a_rename_and_ends_with_its_removal(void) {
    char path[4096];
    struct stat status;
    CHECK(!mkdir("outer", 0755) && !mkdir("outer/inner", 0755) && !chdir("outer/inner"));
    int file = create("file", "text");
    CHECK(rename("../../outer", "../../moved") == 0 && getcwd(path, sizeof path));
    CHECK(strstr(path, "/moved/inner") && ftruncate(file, 2) == 0 && holds(file, "te", 2));
    FAILS(rename("../../moved", "within"), EINVAL);
    CHECK(!unlink("file") && !rmdir("../inner") && !mkdir("../inner", 0755));
    CHECK(stat(".", &status) == 0 && status.st_nlink == 0);
    FAILS(open("file", O_CREAT | O_WRONLY, 0644), ENOENT);
    CHECK(!close(file) && !chdir("../..") && !rmdir("moved/inner") && !rmdir("moved"));
}

static void names_may_be_long_deep_and_any_bytes(void) {
    char name[257] = "", path[4096] = "d", target[4096] = "", found[4096];
    memset(name, 0xfe, 256);
    FAILS(open(name, O_CREAT | O_WRONLY, 0644), ENAMETOOLONG);
    name[255] = 0;
    memset(target, 't', 1000);
    CHECK(!symlink(target, name) && readlink(name, found, sizeof found) == 1000 && !unlink(name));
    CHECK(!close(create(name, "")) && !unlink(name) && !mkdir(name, 0755) && !rmdir(name));
    for (int depth = 0; depth < 40; depth++, strcat(path, "/d"))
        CHECK(mkdir(path, 0755) == 0);
    int file = create(path, "deep");
    CHECK(ftruncate(file, 3) == 0 && holds(file, "dee", 3) && !close(file) && !unlink(path));
    for (char *slash; (slash = strrchr(path, '/'));)
        CHECK((*slash = 0, rmdir(path) == 0));
}

static void attributes_and_large_offsets_are_kept(void) {
    struct stat status;
    struct statvfs disk;
    umask(0);
    int file = open("modes", O_CREAT | O_RDWR | O_APPEND, 0466);
    CHECK(write(file, "ab", 2) == 2 && !stat("modes", &status) && (status.st_mode & 0777) == 0466);
    CHECK(!chmod("modes", 0) && !chmod("modes", 0600) && !symlink("modes", "link"));
    CHECK(!utimensat(AT_FDCWD, "link", (struct timespec[]){{1, 0}, {2, 0}}, AT_SYMLINK_NOFOLLOW));
    CHECK(!utimensat(AT_FDCWD, "link", (struct timespec[]){{3, 0}, {4, 0}}, 0));
    CHECK(!lstat("link", &status) && status.st_mtime == 2);
    CHECK(!fstat(file, &status) && status.st_atime == 3 && status.st_mtime == 4);
    CHECK(!fchown(file, status.st_uid, status.st_gid) && !ftruncate(file, 5LL << 30));
    CHECK(write(file, "c", 1) == 1 && lseek(file, 0, SEEK_END) == (5LL << 30) + 1);
    CHECK(!fstatvfs(file, &disk) && disk.f_blocks > 0 && !(disk.f_flag & ST_RDONLY));
    CHECK(!close(file) && !unlink("modes") && !unlink("link"));
}

static void thousands_of_files_are_open_at_once_and_listed_once(void) {
    enum { FILES = 2500 };
    static int files[FILES];
    static char seen[FILES];
    char name[128];
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "%0*d", i % 100, i);
        files[i] = create(name, name);
    }
    DIR *listing = opendir(".");
    for (struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            CHECK(entry->d_type == DT_REG && !seen[atoi(entry->d_name)]++);
    CHECK(!memchr(seen, 0, FILES) && closedir(listing) == 0);
    for (int i = 0; i < FILES; i++)
        CHECK(pread(files[i], name, 127, 0) > 0 && !close(files[i]));
}

int main(void) {
    umask(022);
    RUN(an_open_file_outlives_its_name);
    RUN(an_open_file_is_not_the_one_that_replaces_it);
    RUN(an_open_directory_follows_a_rename_and_ends_with_its_removal);
    RUN(names_may_be_long_deep_and_any_bytes);
    RUN(attributes_and_large_offsets_are_kept);
    RUN(thousands_of_files_are_open_at_once_and_listed_once);
}
