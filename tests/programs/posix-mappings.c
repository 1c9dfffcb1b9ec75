/* Shared mappings of files. It leaves the file `left`, which only its exit writes back. */
#include "posix.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { PAGE = 4096, WRITABLE = PROT_READ | PROT_WRITE };

static int made(const char *name, off_t bytes) {
    int file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(file >= 0 && ftruncate(file, bytes) == 0);
    return file;
}

static char *map(int file, size_t bytes, int protection, off_t offset) {
    char *view = mmap(NULL, bytes, protection, MAP_SHARED, file, offset);
    CHECK(view != MAP_FAILED);
    return view;
}

static int holds(off_t offset, const char *text) {
    char found[32];
    ssize_t bytes = strlen(text);
    int file = open("mapped", O_RDONLY);
    int is_there = pread(file, found, bytes, offset) == bytes && !memcmp(found, text, bytes);
    return close(file) == 0 && is_there;
}

static void stores_are_read_and_writes_are_seen(void) {
    int file = made("mapped", 40 * PAGE), appender = open("mapped", O_WRONLY | O_APPEND);
    char *view = map(file, 40 * PAGE, WRITABLE, PAGE);
    strcpy(view + 8 * PAGE - 2, "across");
    CHECK(holds(9 * PAGE - 2, "across"));
    view[0] = 'a', view[3] = 'd';
    CHECK(pwrite(file, "bc", 2, PAGE + 1) == 2 && !strcmp(view, "abcd") && holds(PAGE, "abcd"));
    CHECK(write(appender, "end", 3) == 3 && !strcmp(view + 39 * PAGE, "end"));
    /* The buffer of a call may itself be mapped. */
    CHECK(pread(file, view + 10, 4, PAGE) == 4 && holds(PAGE + 10, "abcd"));
    CHECK(pwrite(file, view, 4, PAGE + 20) == 4 && !strcmp(view + 20, "abcd"));
    view[1] = 'B';
    char *private = mmap(NULL, PAGE, WRITABLE, MAP_PRIVATE, file, PAGE);
    CHECK(private != MAP_FAILED && !strcmp(private, "aBcd"));
    private[0] = 'x';
    CHECK(!munmap(private, PAGE) && holds(PAGE, "aBcd"));
    CHECK(!munmap(view, 40 * PAGE) && !close(file) && !close(appender));
}

static void each_way_of_unmapping_keeps_the_stores(void) {
    int file = made("mapped", 5 * PAGE);
    char *view = map(file, 5 * PAGE, WRITABLE, 0);
    CHECK(close(file) == 0);
    for (int page = 0; page < 5; page++) view[page * PAGE] = '0' + page;
    CHECK(munmap(view + PAGE, PAGE) == 0);
    CHECK(mmap(view, PAGE, WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == view);
    view[0] = 'x';
    CHECK(mremap(view + 2 * PAGE, 3 * PAGE, 2 * PAGE, 0) == view + 2 * PAGE);
    CHECK(!mprotect(view + 3 * PAGE, PAGE, PROT_NONE));
    CHECK(!madvise(view + 2 * PAGE, PAGE, MADV_DONTNEED) && view[2 * PAGE] == '2');
    CHECK(munmap(view, 5 * PAGE) == 0);
    for (int page = 0; page < 5; page++) CHECK(holds(page * PAGE, (char[]){'0' + page, 0}));
}

static void two_mappings_agree_after_msync(void) {
    int file = made("mapped", 2 * PAGE);
    char *first = map(file, 2 * PAGE, WRITABLE, 0), *second = map(file, PAGE, WRITABLE, PAGE);
    first[PAGE] = 'a', second[1] = 'b', first[PAGE + 2] = 'c';
    CHECK(!msync(first, 2 * PAGE, MS_SYNC) && !msync(second, PAGE, MS_ASYNC));
    CHECK(!strcmp(first + PAGE, "abc") && !strcmp(second, "abc"));
    second[3] = 'd';
    char *reader = map(file, PAGE, PROT_READ, PAGE);
    CHECK(!strcmp(reader, "abcd") && pwrite(file, "e", 1, PAGE + 4) == 1);
    first[PAGE + 5] = 'f';
    CHECK(fsync(file) == 0 && !strcmp(reader, "abcdef"));
    FAILS(pread(file, reader, 1, 0), EFAULT);
    CHECK(!munmap(first, 2 * PAGE) && !munmap(second, PAGE) && !munmap(reader, PAGE));
    CHECK(close(file) == 0);
}

static void a_mapping_follows_the_size_and_never_changes_it(void) {
    struct stat status;
    int file = made("mapped", 2 * PAGE);
    char *view = map(file, 2 * PAGE, WRITABLE, 0);
    memset(view, 'x', 2 * PAGE);
    CHECK(!ftruncate(file, 2) && !ftruncate(file, 2 * PAGE));
    CHECK(!strcmp(view, "xx") && view[PAGE - 1] == 0 && view[PAGE] == 0);
    CHECK(!close(file) && (file = made("mapped", 1)) >= 0 && view[0] == 0);
    view[0] = view[1] = 'y';
    CHECK(!munmap(view, 2 * PAGE) && !fstat(file, &status) && status.st_size == 1 && holds(0, "y"));
    CHECK(close(file) == 0);
}

static void writing_needs_a_file_that_is_open_for_it(void) {
    int file = made("mapped", PAGE), reader = open("mapped", O_RDONLY);
    FAILS(mmap(NULL, PAGE, WRITABLE, MAP_SHARED, reader, 0), EACCES);
    char *fixed = map(reader, PAGE, PROT_READ, 0), *view = map(file, PAGE, PROT_READ, 0);
    FAILS(mprotect(fixed, PAGE, WRITABLE), EACCES);
    CHECK(mprotect(view, PAGE, WRITABLE) == 0);
    view[0] = 'w';
    FAILS(msync(view, PAGE, MS_SYNC | MS_ASYNC), EINVAL);
    CHECK(!mprotect(view, PAGE, PROT_READ) && holds(0, "w") && fixed[0] == 'w');
    CHECK(!munmap(fixed, PAGE) && !munmap(view, PAGE) && !close(file) && !close(reader));
}

int main(int count, char **arguments) {
    CHECK(count < 2 || chdir(arguments[1]) == 0);
    RUN(stores_are_read_and_writes_are_seen);
    RUN(each_way_of_unmapping_keeps_the_stores);
    RUN(two_mappings_agree_after_msync);
    RUN(a_mapping_follows_the_size_and_never_changes_it);
    RUN(writing_needs_a_file_that_is_open_for_it);
    memcpy(map(made("left", 7), 7, WRITABLE, 0), "at exit", 7);
    return unlink("mapped");
}
