/* Who sees a write to a page after fork. With an argument, what becomes of a machine's memory. */
#include "children.h"
#include <sys/sysinfo.h>

#define PAGE 4096L
#define DATA (PROT_READ | PROT_WRITE)

static char *map(long bytes, int flags) {
    char *start = mmap(NULL, bytes, DATA, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static void a_page_is_copied_however_it_became_writable(void) {
    char *pages = map(4 * PAGE, MAP_PRIVATE);
    memset(pages, 'p', 4 * PAGE);
    CHECK(mprotect(pages, PAGE, PROT_NONE) == 0 && mprotect(pages + PAGE, PAGE, PROT_READ) == 0);
    int zero = open("/dev/zero", O_RDONLY);
    EXITS(CHILD({
              CHECK(mprotect(pages, 2 * PAGE, DATA) == 0);
              pages[0] = pages[PAGE] = 'c';
              CHECK(pages[1] == 'p' && pages[PAGE + 1] == 'p');
              CHECK(read(zero, pages + 2 * PAGE, 1) == 1 && pages[2 * PAGE] == 0);
              CHECK(madvise(pages + 3 * PAGE, PAGE, MADV_DONTNEED) == 0 && pages[3 * PAGE] == 0);
          }), 0);
    CHECK(mprotect(pages, 4 * PAGE, DATA) == 0);
    for (int page = 0; page < 4; page++)
        CHECK(pages[page * PAGE]++ == 'p');
    CHECK(close(zero) == 0 && munmap(pages, 4 * PAGE) == 0);
}

static void a_page_that_only_the_system_has_read_is_still_private(void) {
    volatile char *pages = map(2 * PAGE, MAP_PRIVATE);
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], (char *)pages + PAGE - 1, 2) == 2);
    pages[0] = 1;
    CHECK(pages[PAGE] == 0);
    pages[PAGE] = 2;
    CHECK(pages[0] == 1 && close(ends[0]) == 0 && close(ends[1]) == 0);
    CHECK(munmap((char *)pages, 2 * PAGE) == 0);
}

static void a_write_to_a_program_s_file_stays_in_its_mapping(void) {
    int file = open("/bin/sh", O_RDONLY);
    volatile char *first = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(first != MAP_FAILED && first[1] == 'E' && mprotect((char *)first, PAGE, DATA) == 0);
    first[1] = 'X';
    volatile char *second = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(second != MAP_FAILED && second[1] == 'E' && first[1] == 'X' && close(file) == 0);
    CHECK(munmap((char *)first, PAGE) == 0 && munmap((char *)second, PAGE) == 0);
}

static void a_sparse_shared_mapping_is_one_for_all(void) {
    const long bytes = 64L << 30, stride = bytes / 8 + PAGE;
    char *pages = map(bytes, MAP_SHARED);
    pages[0] = 'p';
    EXITS(CHILD({
              CHECK(pages[0] == 'p' && munmap(pages + PAGE, 1L << 30) == 0);
              for (long offset = 0; offset < bytes; offset += stride)
                  pages[offset] = 1 + offset / stride;
          }), 0);
    for (long offset = 0; offset < bytes; offset += stride)
        CHECK(pages[offset] == 1 + offset / stride && pages[offset + PAGE] == 0);
    CHECK(munmap(pages, bytes) == 0);
}

static long swap_gs_base(long base) {
    long old;
    __asm__ volatile("rdgsbase %0; wrgsbase %1" : "=&r"(old) : "r"(base));
    return old;
}

static void the_gs_base_is_inherited_and_not_shared(void) {
    swap_gs_base(PAGE);
    EXITS(CHILD(CHECK(swap_gs_base(2 * PAGE) == PAGE)), 0);
    CHECK(swap_gs_base(0) == PAGE);
}

static long free_bytes(void) {
    struct sysinfo info;
    CHECK(sysinfo(&info) == 0);
    return info.freeram * info.mem_unit;
}

static void churn(int rounds) {
    while (rounds--) {
        char *shared = map(1L << 30, MAP_SHARED), *own = map(2 * PAGE, MAP_PRIVATE);
        shared[0] = own[0] = 1;
        EXITS(CHILD(shared[1L << 29] = own[0] = own[PAGE] = 2), 0);
        CHECK(munmap(shared, 1L << 30) == 0 && munmap(own, 2 * PAGE) == 0);
    }
}

/* A frame lost in each round would be four times the slack, which is for heaps. */
static void forks_leak_nothing(void) {
    churn(20);
    long before = free_bytes();
    churn(1000);
    CHECK(before - free_bytes() < 250 * PAGE);
}

static void a_child_that_runs_out_of_memory_ends_alone(void) {
    long before = free_bytes(), bytes = before / 3 * 2 / PAGE * PAGE;
    volatile char *pages = map(bytes, MAP_PRIVATE);
    for (long offset = 0; offset < bytes; offset += PAGE)
        pages[offset] = 'p';
    EXITS(CHILD(pages[0] = 'c'), 0);
    DIES(CHILD(for (long at = 0; at < bytes; at += PAGE) pages[at] = 'c'), SIGKILL);
    int zero = open("/dev/zero", O_RDONLY);
    DIES(CHILD(CHECK(read(zero, (char *)pages, bytes) == bytes)), SIGKILL);
    CHECK(pages[0] == 'p' && pages[bytes - PAGE] == 'p');
    CHECK(munmap((char *)pages, bytes) == 0 && before - free_bytes() < 250 * PAGE);
}

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "machine") == 0) {
        RUN(forks_leak_nothing);
        RUN(a_child_that_runs_out_of_memory_ends_alone);
        return 0;
    }
    RUN(a_page_is_copied_however_it_became_writable);
    RUN(a_page_that_only_the_system_has_read_is_still_private);
    RUN(a_write_to_a_program_s_file_stays_in_its_mapping);
    RUN(a_sparse_shared_mapping_is_one_for_all);
    RUN(the_gs_base_is_inherited_and_not_shared);
}
