/* Mappings, and what system calls make of pointers into them. */
#include "posix.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum { PAGE = 4096, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, WRITABLE = PROT_READ | PROT_WRITE };

static int ends[2];

static char *map(size_t bytes, int protection, int flags) {
    char *start = mmap(NULL, bytes, protection, flags, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

/* Whether a system call can read the byte at `address`. */
static int can_read(const void *address) {
    char byte;
    if (write(ends[1], address, 1) == 1)
        return read(ends[0], &byte, 1) == 1;
    CHECK(errno == EFAULT);
    return 0;
}

static int can_write(void *address) {
    if (syscall(SYS_getcwd, address, PAGE) > 0)
        return 1;
    CHECK(errno == EFAULT);
    return 0;
}

static void calls_honour_protections_and_holes(void) {
    char *pages = map(4 * PAGE, WRITABLE, PRIVATE);
    for (int i = 0; i < 4; i++)
        CHECK(can_read(pages + i * PAGE) && can_write(pages + i * PAGE));
    CHECK(mprotect(pages + PAGE, PAGE, PROT_READ) == 0 &&
          mprotect(pages + 2 * PAGE, PAGE, PROT_NONE) == 0);
    CHECK(munmap(pages + 3 * PAGE, PAGE) == 0);
    CHECK(can_write(pages) && can_read(pages + PAGE) && !can_write(pages + PAGE));
    CHECK(!can_read(pages + 2 * PAGE) && !can_read(pages + 3 * PAGE));
    CHECK(can_read("constant") && !can_write("constant") && !can_read((void *)8) &&
          !can_read((void *)-8));
    FAILS(mprotect(pages + 3 * PAGE, PAGE, PROT_READ), ENOMEM);
    FAILS(syscall(SYS_open, pages + 2 * PAGE, O_RDONLY), EFAULT);
    FAILS(syscall(SYS_writev, ends[1], pages + 2 * PAGE, 1), EFAULT);
    FAILS(syscall(SYS_fstat, ends[1], pages + PAGE), EFAULT);
    CHECK(munmap(pages, 4 * PAGE) == 0 && munmap(pages, 4 * PAGE) == 0);
}

static void bad_requests_are_refused(void) {
    char *page = map(PAGE, WRITABLE, PRIVATE);
    FAILS(mmap(NULL, 0, WRITABLE, PRIVATE, -1, 0), EINVAL);
    FAILS(mmap(NULL, 1UL << 60, WRITABLE, PRIVATE, -1, 0), ENOMEM);
    FAILS(syscall(SYS_mmap, 0L, -1L, WRITABLE, PRIVATE, -1, 0L), ENOMEM);
    FAILS(mmap(page + 1, PAGE, WRITABLE, PRIVATE | MAP_FIXED, -1, 0), EINVAL);
    FAILS(mmap(page, PAGE, WRITABLE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, 999, 0), EBADF);
    FAILS(munmap(page + 1, PAGE), EINVAL);
    FAILS(munmap(page, -1UL), EINVAL);
}

static void replaced_and_discarded_pages_are_zero_unless_shared(void) {
    char *pages = map(3 * PAGE, WRITABLE, PRIVATE),
         *shared = map(PAGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS);
    memset(pages, 1, 3 * PAGE);
    *shared = 1;
    CHECK(mmap(pages, PAGE, WRITABLE, PRIVATE | MAP_FIXED, -1, 0) == pages);
    CHECK(madvise(pages + PAGE, PAGE, MADV_DONTNEED) == 0 &&
          madvise(shared, PAGE, MADV_DONTNEED) == 0);
    CHECK(pages[0] == 0 && pages[PAGE] == 0 && pages[2 * PAGE] == 1 && *shared == 1);
}

static void a_reservation_costs_only_what_is_touched(void) {
    size_t bytes = 16UL << 30;
    char *reserved = map(bytes, PROT_NONE, PRIVATE | MAP_NORESERVE);
    CHECK(mprotect(reserved + bytes / 2, PAGE, WRITABLE) == 0 && can_write(reserved + bytes / 2));
    CHECK(munmap(reserved, bytes) == 0);
}

static void remapping_keeps_the_contents(void) {
    char *pages = map(3 * PAGE, WRITABLE, PRIVATE);
    pages[PAGE + 1] = 5;
    FAILS(mremap(pages, 2 * PAGE, 9 * PAGE, 0), ENOMEM);
    char *moved = mremap(pages, 2 * PAGE, 900 * PAGE, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved[PAGE + 1] == 5 && moved[899 * PAGE] == 0 &&
          !can_read(pages));
    CHECK(mremap(moved, 900 * PAGE, PAGE, 0) == moved && !can_read(moved + PAGE));
    CHECK(mremap(moved, PAGE, 2 * PAGE, 0) == moved && moved[PAGE + 1] == 0);

    unsigned *grown = NULL;
    for (size_t count = 1, filled = 0; count < 4 << 20; count += count / 4 + 1) {
        CHECK((grown = realloc(grown, count * sizeof *grown)));
        for (; filled < count; filled++)
            grown[filled] = filled;
        CHECK(grown[count / 2] == count / 2);
    }
    free(grown);
}

static void a_private_mapping_shows_a_file_and_does_not_change_it(void) {
    char byte;
    int file = open("mapped", O_RDWR | O_CREAT, 0600);
    CHECK(pwrite(file, "abc", 3, PAGE) == 3 && unlink("mapped") == 0);
    char *view = mmap(NULL, PAGE, WRITABLE, MAP_PRIVATE, file, PAGE);
    CHECK(view != MAP_FAILED && strcmp(view, "abc") == 0);
    view[0] = 'x';
    CHECK(pread(file, &byte, 1, PAGE) == 1 && byte == 'a');
    view = mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(view[PAGE + 2] == 'c' && !can_write(view));
}

static void the_break_moves_both_ways(void) {
    long start = syscall(SYS_brk, 0L), end = start + 10 * PAGE;
    CHECK(syscall(SYS_brk, end) == end && can_read((char *)end - 1));
    CHECK(syscall(SYS_brk, start) == start && !can_read((char *)end - 1));
    CHECK(syscall(SYS_brk, -1L) == start);
}

int main(void) {
    CHECK(pipe(ends) == 0);
    RUN(calls_honour_protections_and_holes);
    RUN(bad_requests_are_refused);
    RUN(replaced_and_discarded_pages_are_zero_unless_shared);
    RUN(a_reservation_costs_only_what_is_touched);
    RUN(remapping_keeps_the_contents);
    RUN(a_private_mapping_shows_a_file_and_does_not_change_it);
    RUN(the_break_moves_both_ways);
}
