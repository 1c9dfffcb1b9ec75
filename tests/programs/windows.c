/* Opens windows in the way that its arguments name. A case that must end in a fault first makes the
 * same access where it is allowed, and then prints the address that it is about to have touched. */
#include <caisson-window.h>
#include <caisson/lodger.h>
#include <caisson/onlooker.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { PAGE = CAISSON_PAGE_BYTES, BYTES = 2 * PAGE };
#define READ CAISSON_WINDOW_READ
#define WRITE CAISSON_WINDOW_WRITE
#define IS(name) (strcmp(which, name) == 0)

static _Alignas(PAGE) uint8_t statics[BYTES];
static _Alignas(PAGE) const uint8_t constant[PAGE] = {1};
static caisson_compartment lodger, onlooker;

static uint8_t peek(const void *address) {
    uint8_t byte;
    CHECK(!lodger_peek((uintptr_t)address, &byte));
    return byte;
}

static void poke(void *address, uint8_t byte) { CHECK(!lodger_poke((uintptr_t)address, byte)); }

static void announce(const void *address) {
    printf("%p\n", address);
    fflush(stdout);
}

static uint8_t *map(size_t bytes, int protection) {
    uint8_t *pages = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

static caisson_window opened(void *pages, size_t bytes, caisson_compartment to, int access) {
    caisson_window window;
    CHECK(!caisson_window_init(&window) && !caisson_window_add(window, pages, bytes, 0));
    CHECK(!caisson_window_open(window, to, access));
    return window;
}

static void used_in_place(uint8_t *pages) {
    caisson_window window = opened(pages, BYTES, lodger, WRITE);
    pages[BYTES - 1] = 5;
    CHECK(peek(pages + BYTES - 1) == 5);
    struct lodger_result_u64_u8 found;
    CHECK(!lodger_bump((struct lodger_share){(uintptr_t)pages, BYTES}, WRITE, &found));
    CHECK(!found.is_error && found.value == (uintptr_t)pages && pages[BYTES - 1] == 6);

    uint8_t byte;
    CHECK(!caisson_window_open(window, onlooker, WRITE));
    CHECK(!lodger_pass_on((uintptr_t)pages, 40, &byte) && byte == 41 && *pages == 41);

    /* posix takes the pages back as their owner would. */
    int ends[2];
    CHECK(!pipe(ends) && !caisson_window_open(window, lodger, READ) && peek(pages) == 41);
    CHECK(write(ends[1], "p", 1) == 1 && read(ends[0], pages, 1) == 1 && peek(pages) == 'p');

    bool refused;
    CHECK(!lodger_meddle(window, (uintptr_t)pages, &refused) && refused);
    CHECK(!caisson_window_destroy(window));
    CHECK(caisson_window_revoke(window) == CAISSON_WINDOW_NOT_OWNER);
}

static void only_whole_writable_pages(void) {
    caisson_window window;
    CHECK(!caisson_window_init(&window) && !caisson_window_open(window, lodger, WRITE));
    CHECK(caisson_window_add(window, statics + 1, PAGE, 0) == CAISSON_WINDOW_SHARES_PAGES);
    CHECK(caisson_window_add(window, statics, 100, 0) == CAISSON_WINDOW_SHARES_PAGES);
    CHECK(!caisson_window_add(window, statics + 8, 100, CAISSON_WINDOW_EXPOSE_NEIGHBOURS));
    statics[0] = 3;
    CHECK(peek(statics) == 3);

    uint8_t *gone = map(PAGE, PROT_READ | PROT_WRITE);
    void *code = (void *)((uintptr_t)peek / PAGE * PAGE);
    void *others[] = {map(PAGE, PROT_READ), map(PAGE, PROT_READ | PROT_EXEC), map(PAGE, PROT_NONE),
                      (void *)constant, code, gone};
    CHECK(!munmap(gone, PAGE));
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        CHECK(caisson_window_add(window, others[i], PAGE, 0) == CAISSON_WINDOW_NOT_OWN_MEMORY);
    CHECK(caisson_window_add(window, statics, 0, 0) == CAISSON_WINDOW_INVALID);
    CHECK(!caisson_window_destroy(window));
}

/* Each page has the access of the windows that it is in. */
static void overlapping(void) {
    uint8_t *pages = map(3 * PAGE, PROT_READ | PROT_WRITE);
    caisson_window low = opened(pages, BYTES, lodger, READ);
    caisson_window high = opened(pages + PAGE, BYTES, lodger, WRITE);
    poke(pages + PAGE, 1);
    poke(pages + BYTES, 2);
    CHECK(peek(pages) == 0 && !caisson_window_destroy(high) && peek(pages + PAGE) == 1);
    CHECK(pages[BYTES] == 2 && !caisson_window_destroy(low));
}

/* The scan of new code reads the end of the page before it, whoever has that. */
static void beside_code(void) {
    uint8_t *pages = map(BYTES, PROT_READ | PROT_WRITE);
    caisson_window window = opened(pages, PAGE, lodger, READ);
    CHECK(peek(pages) == 0 && !mprotect(pages + PAGE, PAGE, PROT_READ | PROT_EXEC));
    CHECK(!caisson_window_destroy(window));
}

/* A child has its own copy of the pages, and none of its parent's windows. */
static void forked(uint8_t *pages, bool trespasses) {
    caisson_window window = opened(pages, BYTES, lodger, WRITE);
    uint64_t theirs;
    CHECK(!lodger_offer(9, &theirs) && *(volatile uint8_t *)theirs == 9);
    poke(pages, 1);
    pid_t child = fork();
    if (child == 0) {
        CHECK(caisson_window_revoke(window) == CAISSON_WINDOW_NOT_OWNER);
        if (trespasses) {
            announce(pages);
            peek(pages);
        }
        CHECK(*(volatile uint8_t *)theirs == 9);
        opened(pages, BYTES, lodger, WRITE);
        poke(pages, 2);
        _exit(*pages);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 2);
    CHECK(peek(pages) == 1 && *pages == 1 && peek((void *)theirs) == 9);
    CHECK(!caisson_window_destroy(window));
}

/* A source and a sink are lent, which the callee shows by reading the caller's own address. */
static void lends(void) {
    uint8_t *pages = map(4 * PAGE, PROT_READ | PROT_WRITE), found;
    uint64_t sum;
    size_t length;
    CHECK(!lodger_fill(pages + 1, 3 * PAGE, &length, PAGE, BYTES, (uintptr_t)pages + PAGE, &found));
    CHECK(length == 3 * PAGE && pages[0] == 0 && pages[1] == 1 && pages[3 * PAGE + 1] == 0);
    CHECK(!lodger_drain(pages + 1, 3 * PAGE, (uintptr_t)pages + PAGE, &sum));
    struct lodger_tuple_u64_u64 taken;
    CHECK(!lodger_take(pages + 1, 3 * PAGE, &taken) && taken._1 == sum);
}

static void trespass(const char *which, uint8_t *pages) {
    caisson_window window = opened(pages, BYTES, onlooker, READ);
    uint8_t byte;
    *pages = 7;
    CHECK(!onlooker_peek((uintptr_t)pages, &byte) && byte == 7);
    if (!IS("unopened") && !IS("third")) {
        CHECK(!caisson_window_open(window, lodger, WRITE));
        poke(pages, 8);
    }
    if (IS("unopened") || IS("revoked")) {
        CHECK(!caisson_window_revoke(window));
    } else if (IS("retagged")) {
        CHECK(!caisson_window_close_all(window) && peek(pages + PAGE) == 0 && *pages == 8);
    } else if (IS("remapped")) {
        CHECK(mmap(pages, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
    } else if (IS("protected")) {
        CHECK(!mprotect(pages, PAGE, PROT_READ));
    } else if (IS("read-only")) {
        CHECK(!caisson_window_open(window, lodger, READ) && peek(pages) == 8);
        announce(pages);
        poke(pages, 9);
        return;
    } else if (IS("checkpoint")) {
        puts("ready");
        fflush(stdout);
        CHECK(getchar() == 'g' && peek(pages) == 8 && *pages == 8 && !caisson_window_revoke(window));
    }
    announce(pages);
    peek(pages);
}

int main(int count, char **arguments) {
    _Alignas(PAGE) uint8_t stack[BYTES] = {0};
    uint8_t *heap = aligned_alloc(PAGE, BYTES), *memories[] = {statics, heap, stack};
    CHECK(count == 3 && heap && !caisson_compartment_holding("lodger", &lodger));
    CHECK(!caisson_compartment_named("onlooker", &onlooker));
    memset(heap, 0, BYTES);

    const char *which = arguments[2];
    uint8_t *pages = IS("statics") ? statics : IS("heap") ? heap : stack;
    if (IS("mapping"))
        pages = map(BYTES, PROT_READ | PROT_WRITE);
    which = arguments[1];
    if (IS("work")) {
        for (int i = 0; i < 3; i++) {
            used_in_place(memories[i]);
            forked(memories[i], false);
        }
        only_whole_writable_pages();
        overlapping();
        beside_code();
        lends();
    } else if (IS("child")) {
        forked(pages, true);
    } else {
        trespass(which, pages);
    }
    return 0;
}
