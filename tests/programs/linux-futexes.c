/* Futexes between processes, robust ones, and those that hold their owner's id. */
#include "children.h"
#include <linux/futex.h>
#include <sched.h>

struct shared {
    pthread_mutex_t mutex;
    int word, count;
};

static long futex(int *word, int operation, int value, long fourth, int *other, int last) {
    return syscall(SYS_futex, word, operation, value, fourth, other, last);
}

static struct shared *new_shared(int protocol) {
    struct shared *shared = shared_page();
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    CHECK(pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED) == 0);
    CHECK(pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) == 0);
    CHECK(pthread_mutexattr_setprotocol(&kind, protocol) == 0);
    CHECK(pthread_mutex_init(&shared->mutex, &kind) == 0);
    return shared;
}

static void only_a_shared_word_wakes_another_process(void) {
    static int copied;
    int *word = shared_page();
    pid_t unreached = CHILD(futex(&copied, FUTEX_WAIT, 0, 0, NULL, 0));
    pid_t child = CHILD(CHECK(futex(word, FUTEX_WAIT, 0, 0, NULL, 0) == 0));
    usleep(10000);
    CHECK(futex(word, FUTEX_WAKE_PRIVATE, 1, 0, NULL, 0) == 0 && futex(&copied, FUTEX_WAKE, 1, 0, NULL, 0) == 0);
    while (futex(word, FUTEX_WAKE, 1, 0, NULL, 0) == 0) usleep(1000);
    EXITS(child, 0);
    CHECK(kill(unreached, SIGKILL) == 0);
    DIES(unreached, SIGKILL);
}

static void add_under_lock(struct shared *shared) {
    for (int round = 0; round < 30; round++) {
        CHECK(pthread_mutex_lock(&shared->mutex) == 0);
        int before = shared->count;
        sched_yield();
        shared->count = before + 1;
        CHECK(pthread_mutex_unlock(&shared->mutex) == 0);
    }
}

static void a_mutex_excludes_and_outlives_its_owner(int protocol) {
    struct shared *shared = new_shared(protocol);
    pid_t first = CHILD(add_under_lock(shared)), second = CHILD(add_under_lock(shared));
    add_under_lock(shared);
    EXITS(first, 0);
    EXITS(second, 0);
    CHECK(shared->count == 90);

    struct gate gate = new_gate();
    pid_t owner = CHILD(pthread_mutex_lock(&shared->mutex), open_gate(gate), usleep(10000), raise(SIGKILL));
    pass_gate(gate);
    CHECK(pthread_mutex_lock(&shared->mutex) == EOWNERDEAD);
    CHECK(pthread_mutex_consistent(&shared->mutex) == 0 && pthread_mutex_unlock(&shared->mutex) == 0);
    DIES(owner, SIGKILL);
}

static void robust_mutexes(void) {
    void *head;
    size_t bytes;
    a_mutex_excludes_and_outlives_its_owner(PTHREAD_PRIO_NONE);
    CHECK(syscall(SYS_get_robust_list, 0, &head, &bytes) == 0 && head && bytes == 24);
    FAILS(syscall(SYS_set_robust_list, head, 8), EINVAL);
    /* A list that leads nowhere, or round in a circle, is given up. */
    static long circle[4] = {(long)&circle[3], 0, 0, (long)&circle[3]};
    EXITS(CHILD(syscall(SYS_set_robust_list, 8, 24)), 0);
    EXITS(CHILD(syscall(SYS_set_robust_list, circle, 24)), 0);
}

static void priority_inheriting_mutexes(void) {
    int *word = shared_page();
    a_mutex_excludes_and_outlives_its_owner(PTHREAD_PRIO_INHERIT);
    FAILS(futex(word, FUTEX_UNLOCK_PI, 0, 0, NULL, 0), EPERM);
    CHECK(futex(word, FUTEX_LOCK_PI, 0, 0, NULL, 0) == 0 && *word == gettid());
    FAILS(futex(word, FUTEX_LOCK_PI, 0, 0, NULL, 0), EDEADLK);
    EXITS(CHILD({
              FAILS(futex(word, FUTEX_TRYLOCK_PI, 0, 0, NULL, 0), EAGAIN);
              FAILS(futex(word, FUTEX_LOCK_PI, 0, (long)&(struct timespec){1, 0}, NULL, 0), ETIMEDOUT);
          }),
          0);
    CHECK(futex(word, FUTEX_UNLOCK_PI, 0, 0, NULL, 0) == 0 && *word == 0);
}

static void wake_op_changes_a_word_and_wakes_on_a_condition(void) {
    int *words = shared_page();
    pid_t child = CHILD(CHECK(futex(words + 1, FUTEX_WAIT, 0, 0, NULL, 0) == 0));
    usleep(10000);
    CHECK(futex(words, FUTEX_WAKE_OP, 1, 1, words + 1, FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_NE, 0)) == 0);
    while (futex(words, FUTEX_WAKE_OP, 1, 1, words + 1, FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_GT, -1)) == 0) usleep(1000);
    EXITS(child, 0);
    CHECK(futex(words, FUTEX_WAKE_OP, 1, 1, words + 1, FUTEX_OP(FUTEX_OP_ADD, -3, 0, 0)) == 0 && words[1] == -3);
    CHECK(futex(words, FUTEX_WAKE_OP, 1, 1, words + 1, FUTEX_OP(FUTEX_OP_OPARG_SHIFT, 4, 0, 0)) == 0 && words[1] == 16);
}

int main(void) {
    RUN(only_a_shared_word_wakes_another_process);
    RUN(robust_mutexes);
    RUN(priority_inheriting_mutexes);
    RUN(wake_op_changes_a_word_and_wakes_on_a_condition);
    return 0;
}
