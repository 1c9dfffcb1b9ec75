/* Mappings, as one process and its children see them. */
#include "children.h"
#include <linux/futex.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { PAGE = 4096, MIB = 1 << 20, WRITABLE = PROT_READ | PROT_WRITE };
enum { PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, SHARED = MAP_SHARED | MAP_ANONYMOUS };

static char *map(size_t bytes, int protection, int flags, int file, off_t offset) {
    char *start = mmap(NULL, bytes, protection, flags, file, offset);
    CHECK(start != MAP_FAILED);
    return start;
}

static char *fresh(size_t bytes, int flags) { return map(bytes, WRITABLE, flags, -1, 0); }

static int is_mapped(void *page) { return mincore(page, PAGE, &(unsigned char){0}) == 0; }

/* A file with no name, each of whose pages starts with its number. */
static int numbered(int pages) {
    int file = open("numbered", O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(file >= 0 && unlink("numbered") == 0 && ftruncate(file, (off_t)pages * PAGE) == 0);
    for (int page = 0; page < pages; page++) CHECK(pwrite(file, &page, 4, (off_t)page * PAGE) == 4);
    return file;
}

static int number_at(const char *start, int page) { return *(volatile int *)(start + page * PAGE); }

static void a_child_shares_only_what_is_shared(void) {
    int file = numbered(2);
    char *views[] = {fresh(PAGE, PRIVATE), map(PAGE, WRITABLE, MAP_PRIVATE, file, 0),
                     fresh(PAGE, SHARED), map(PAGE, WRITABLE, MAP_SHARED, file, PAGE)};
    for (int i = 0; i < 4; i++) views[i][8] = 'p';
    EXITS(CHILD(for (int i = 0; i < 4; i++) CHECK(views[i][8]++ == 'p')), 0);
    for (int i = 0; i < 4; i++) CHECK(views[i][8] == "ppqq"[i]);
    char stored;
    CHECK(pread(file, &stored, 1, PAGE + 8) == 1 && stored == 'q');
}

static void separate_mappings_of_a_file_are_one_memory(void) {
    int file = numbered(300);
    struct gate mapped = new_gate();
    pid_t child = CHILD({
        volatile int *word = (int *)map(PAGE, WRITABLE, MAP_SHARED, file, 290 * PAGE);
        open_gate(mapped);
        while (*word == 290) syscall(SYS_futex, word, FUTEX_WAIT, 290, NULL);
        word[1] = *word + 1;
    });
    pass_gate(mapped);
    int *word = (int *)(map(300 * PAGE, WRITABLE, MAP_SHARED, file, 0) + 290 * PAGE);
    *word = 7;
    CHECK(syscall(SYS_futex, word, FUTEX_WAKE, 1) >= 0);
    EXITS(child, 0);
    CHECK(word[1] == 8);
}

static void stores_outlast_a_process_that_is_killed(void) {
    int file = numbered(1), stored;
    DIES(CHILD(*map(PAGE, WRITABLE, MAP_SHARED, file, 0) = 9; raise(SIGKILL)), SIGKILL);
    CHECK(read(file, &stored, 4) == 4 && stored == 9);
}

static void a_new_private_mapping_shows_the_file_as_it_now_is(void) {
    int file = numbered(2);
    for (int round = 0; round < 3; round++) {
        char *view = map(2 * PAGE, WRITABLE, MAP_PRIVATE, file, 0);
        CHECK(view[0] == round && view[1] == 0 && number_at(view, 1) == 1);
        view[1] = 'x';
        CHECK(munmap(view, 2 * PAGE) == 0 && pwrite(file, &(char){round + 1}, 1, 0) == 1);
    }
    *map(PAGE, WRITABLE, MAP_SHARED, file, 0) = 's';
    CHECK(*map(PAGE, PROT_READ, MAP_PRIVATE, file, 0) == 's');
    CHECK(ftruncate(file, 1) == 0 && ftruncate(file, 2 * PAGE) == 0);
    CHECK(number_at(map(2 * PAGE, PROT_READ, MAP_PRIVATE, file, 0), 1) == 0);
}

static void mappings_grow_and_move_with_their_contents(void) {
    int file = numbered(600);
    for (int is_shared = 0; is_shared < 2; is_shared++) {
        char *view = map(2 * PAGE, WRITABLE, is_shared ? MAP_SHARED : MAP_PRIVATE, file, PAGE);
        view[8] = 'x';
        view = mremap(view, 2 * PAGE, 400 * PAGE, MREMAP_MAYMOVE);
        CHECK(view != MAP_FAILED && view[8] == 'x' && number_at(view, 399) == 400);
        char *place = map(599 * PAGE, PROT_NONE, PRIVATE, -1, 0);
        CHECK(mremap(view, 400 * PAGE, 599 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
        CHECK(!is_mapped(view) && place[8] == 'x');
        for (int page = 0; page < 599; page++) CHECK(number_at(place, page) == page + 1);
    }
    char *pages = fresh(3 * PAGE, PRIVATE), *shared = fresh(PAGE, SHARED);
    pages[0] = 'a';
    FAILS(mremap(pages, PAGE, PAGE, MREMAP_FIXED, pages + PAGE), EINVAL);
    FAILS(mremap(pages, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, pages + PAGE), EINVAL);
    FAILS(mremap(pages, 0, PAGE, MREMAP_MAYMOVE), EINVAL);
    char *moved = mremap(pages, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    CHECK(moved != MAP_FAILED && moved[0] == 'a' && pages[0] == 0);
    char *alias = mremap(shared, 0, PAGE, MREMAP_MAYMOVE);
    CHECK(alias != MAP_FAILED && alias != shared && (*alias = 'b', *(volatile char *)shared == 'b'));
}

static void advice_frees_restores_and_withholds_pages(void) {
    int file = numbered(3), stored = 1;
    char *private = map(3 * PAGE, WRITABLE, MAP_PRIVATE, file, 0), *shared = fresh(2 * PAGE, SHARED);
    private[PAGE] = private[2 * PAGE] = shared[0] = shared[PAGE] = 'x';
    CHECK(madvise(private + PAGE, PAGE, MADV_DONTNEED) == 0);
    CHECK(private[PAGE] == 1 && private[2 * PAGE] == 'x');
    CHECK(madvise(shared, PAGE, MADV_REMOVE) == 0 && shared[0] == 0 && shared[PAGE] == 'x');
    FAILS(madvise(private, PAGE, MADV_REMOVE), EACCES);
    FAILS(madvise(private, PAGE, MADV_FREE), EINVAL);
    FAILS(madvise(shared, PAGE, MADV_WIPEONFORK), EINVAL);
    CHECK(madvise(map(PAGE, WRITABLE, MAP_SHARED, file, PAGE), PAGE, MADV_REMOVE) == 0);
    CHECK(pread(file, &stored, 4, PAGE) == 4 && stored == 0);

    char *pages = memset(fresh(3 * PAGE, PRIVATE), 'x', 3 * PAGE);
    CHECK(!madvise(pages, PAGE, MADV_DONTFORK) && !madvise(pages + PAGE, PAGE, MADV_WIPEONFORK));
    EXITS(CHILD(CHECK(!is_mapped(pages) && pages[PAGE] == 0 && pages[2 * PAGE] == 'x')), 0);
    CHECK(!madvise(pages, PAGE, MADV_DOFORK) && !madvise(pages + PAGE, PAGE, MADV_KEEPONFORK));
    EXITS(CHILD(CHECK(pages[0] == 'x' && pages[PAGE] == 'x')), 0);
    CHECK(munmap(pages + PAGE, PAGE) == 0);
    FAILS(madvise(pages, 3 * PAGE, MADV_DONTNEED), ENOMEM);
    CHECK(pages[0] == 0 && pages[2 * PAGE] == 0);
}

static void locked_pages_are_resident_and_stay(void) {
    char *pages = fresh(2 * PAGE, PRIVATE);
    unsigned char resident[2];
    CHECK(mlock(pages + PAGE - 1, 2) == 0 && mincore(pages, 2 * PAGE, resident) == 0);
    CHECK(resident[0] & resident[1] & 1);
    FAILS(madvise(pages + PAGE, PAGE, MADV_DONTNEED), EINVAL);
    FAILS(msync(pages, PAGE, MS_INVALIDATE), EBUSY);
    EXITS(CHILD(CHECK(madvise(pages, PAGE, MADV_DONTNEED) == 0)), 0);
    CHECK(munlock(pages, 2 * PAGE) == 0 && madvise(pages, 2 * PAGE, MADV_DONTNEED) == 0);
    CHECK(mlock2(pages, PAGE, MLOCK_ONFAULT) == 0 && mlockall(MCL_FUTURE) == 0);
    char *later = fresh(PAGE, PRIVATE);
    FAILS(madvise(later, PAGE, MADV_DONTNEED), EINVAL);
    CHECK(!munlockall() && !madvise(later, PAGE, MADV_DONTNEED) && !munmap(later, PAGE));
    FAILS(mlock(later, PAGE), ENOMEM);
    FAILS(mlockall(MCL_ONFAULT), EINVAL);
    FAILS(mincore(pages + 1, PAGE, resident), EINVAL);
    FAILS(mincore(pages, PAGE, NULL), EFAULT);
}

static void flags_choose_the_place_and_the_source(void) {
    CHECK((uintptr_t)fresh(MIB, PRIVATE | MAP_32BIT) + MIB <= 1UL << 31);
    fresh(PAGE, PRIVATE | MAP_GROWSDOWN)[0] = fresh(MIB, PRIVATE | MAP_POPULATE)[MIB - 1];
    int zero = open("/dev/zero", O_RDWR), null = open("/dev/null", O_RDWR);
    char *private = map(PAGE, WRITABLE, MAP_PRIVATE, zero, 0);
    char *shared = map(PAGE, WRITABLE, MAP_SHARED, zero, 0);
    EXITS(CHILD(*private = *shared = 1), 0);
    CHECK(*private == 0 && *shared == 1);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, null, 0), ENODEV);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED_VALIDATE | 1 << 21, numbered(1), 0), EOPNOTSUPP);
    CHECK(syscall(SYS_pkey_mprotect, private, PAGE, PROT_READ, -1) == 0);
    DIES(CHILD(*private = 1), SIGSEGV);
    FAILS(syscall(SYS_pkey_alloc, 1, 0), EINVAL);
    FAILS(syscall(SYS_pkey_free, 14), EINVAL);
}

/* As the runtimes of Go, Java and JavaScript do. */
static void a_large_reservation_costs_nothing(void) {
    size_t bytes = 256UL << 30;
    char *reserved = mmap((void *)0x7e0000000000, bytes, PROT_NONE, PRIVATE | MAP_NORESERVE, -1, 0);
    CHECK(reserved != MAP_FAILED && mprotect(reserved + bytes / 2, MIB, WRITABLE) == 0);
    reserved[bytes / 2] = 'x';
    EXITS(CHILD(CHECK(reserved[bytes / 2] == 'x')), 0);
    CHECK(munmap(reserved, bytes) == 0);
    CHECK(mmap((void *)0xc000000000, 64 * MIB, PROT_NONE, PRIVATE, -1, 0) == (void *)0xc000000000);
}

static void code_runs_from_memory_and_from_files(void) {
    /* mov eax, SYS_getpid; syscall; ret */
    const unsigned char code[] = {0xb8, SYS_getpid, 0, 0, 0, 0x0f, 0x05, 0xc3};
    int file = numbered(1);
    char *written = memcpy(fresh(PAGE, PRIVATE), code, sizeof code);
    CHECK(mprotect(written, PAGE, PROT_READ | PROT_EXEC) == 0);
    CHECK(pwrite(file, code, sizeof code, 0) == sizeof code);
    char *mapped = map(PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    CHECK(((int (*)(void))written)() == getpid() && ((int (*)(void))mapped)() == getpid());
    CHECK(memcmp(map(PAGE, PROT_READ, MAP_PRIVATE, file, 0), code, sizeof code) == 0);
}

static void a_parent_reads_and_writes_its_childs_memory(void) {
    char *pages = fresh(3 * PAGE, PRIVATE), *text = pages + PAGE - 3, first[2], rest[16];
    struct gate ready = new_gate(), done = new_gate();
    CHECK(munmap(pages + 2 * PAGE, PAGE) == 0);
    pid_t child = CHILD(strcpy(text, "child"); open_gate(ready); pass_gate(done);
                        CHECK(strcmp(text, "could") == 0));
    pass_gate(ready);
    struct iovec own[] = {{first, 2}, {rest, 16}}, other[] = {{text, 6}, {pages + 2 * PAGE, 1}};
    CHECK(process_vm_readv(child, own, 2, other, 2, 0) == 6);
    CHECK(!memcmp(first, "ch", 2) && !strcmp(rest, "ild") && text[0] == 0);
    FAILS(process_vm_readv(child, own, 2, other + 1, 1, 0), EFAULT);
    CHECK(process_vm_writev(child, &(struct iovec){"cou", 3}, 1, other, 1, 0) == 3);
    CHECK(process_vm_writev(getpid(), own, 1, other, 1, 0) == 2 && !strcmp(text, "ch"));
    open_gate(done);
    EXITS(child, 0);
    FAILS(process_vm_readv(child, own, 2, other, 1, 0), ESRCH);
}

int main(void) {
    RUN_APART(a_child_shares_only_what_is_shared);
    RUN_APART(separate_mappings_of_a_file_are_one_memory);
    RUN_APART(stores_outlast_a_process_that_is_killed);
    RUN_APART(a_new_private_mapping_shows_the_file_as_it_now_is);
    RUN_APART(mappings_grow_and_move_with_their_contents);
    RUN_APART(advice_frees_restores_and_withholds_pages);
    RUN_APART(locked_pages_are_resident_and_stay);
    RUN_APART(flags_choose_the_place_and_the_source);
    RUN_APART(a_large_reservation_costs_nothing);
    RUN_APART(code_runs_from_memory_and_from_files);
    RUN_APART(a_parent_reads_and_writes_its_childs_memory);
}
