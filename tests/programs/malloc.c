/* The application's malloc, where it meets threads, fork and the machine's limit. */
#include "children.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

/* Keeps the compiler from reasoning about a block. */
static void *hide(void *block) {
    __asm__ volatile("" : "+r"(block) : : "memory");
    return block;
}

static atomic_int stopping;

/* It makes no system call of its own, so it is preempted in the heap's code. */
static void *churn(void *name) {
    enum { SLOTS = 256 };
    uintptr_t *blocks[SLOTS] = {0};
    for (uint64_t state = (uintptr_t)name; !stopping;) {
        state = state * 6364136223846793005 + 1442695040888963407;
        uintptr_t **slot = &blocks[state >> 56], mark = (uintptr_t)slot;
        CHECK(!*slot || **slot == mark);
        free(*slot);
        CHECK(*slot = hide(malloc(8 + (state >> 40) % 300)));
        CHECK((uintptr_t)*slot % 16 == 0);
        **slot = mark;
    }
    for (int slot = 0; slot < SLOTS; slot++)
        free(blocks[slot]);
    return NULL;
}

static void threads_and_children_share_nothing(void) {
    pthread_t threads[3];
    for (uintptr_t at = 0; at < 3; at++)
        CHECK(pthread_create(&threads[at], NULL, churn, (void *)at) == 0);
    for (int round = 0; round < 10; round++)
        EXITS(CHILD(free(hide(malloc(100)))), 0);
    stopping = 1;
    for (int at = 0; at < 3; at++)
        CHECK(pthread_join(threads[at], NULL) == 0);
}

static void misuse_ends_the_process(void) {
    char *block = malloc(40), on_the_stack[32];
    EXITS(CHILD(free(hide(block))), 0);
    DIES(CHILD(free(hide(block)), free(hide(block))), SIGABRT);
    DIES(CHILD(free(hide(block)), hide(realloc(hide(block), 50))), SIGABRT);
    DIES(CHILD(free(hide(block + 16))), SIGABRT);
    DIES(CHILD(free(hide(on_the_stack))), SIGABRT);
    free(block);
}

/* Takes and frees all that there is, in blocks of one size, and says how much that was. */
static size_t fill(size_t bytes) {
    void **last = NULL, **block;
    size_t total = 0;
    for (; (block = hide(malloc(bytes))); last = block, total += bytes)
        *(void **)memset(block, 1, bytes) = last;
    CHECK(errno == ENOMEM);
    for (; last; last = block) {
        block = *last;
        free(last);
    }
    return total;
}

int main(void) {
    /* The machine has 64 MiB. */
    static const size_t sizes[] = {256, 4096, 200 << 10, 2 << 20, 64};
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++)
        CHECK(fill(sizes[at]) > 40 << 20);
    threads_and_children_share_nothing();
    misuse_ends_the_process();
}
