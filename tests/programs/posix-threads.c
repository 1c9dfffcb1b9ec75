/* Threads, futexes, preemption and clocks. */
#include "posix.h"
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>

enum { WAIT = 128, WAKE = 129, CMP_REQUEUE = 132, WORKERS = 16, ROUNDS = 2000 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long total;
static _Thread_local long own = 7;
static _Thread_local char own_zeros[100];

static void *count(void *argument) {
    CHECK(own == 7 && own_zeros[99] == 0 && syscall(SYS_gettid) != getpid());
    own = (long)argument;
    own_zeros[99] = 1;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&mutex);
        long before = total;
        if (round % 50 == 0)
            sched_yield();
        total = before + 1;
        pthread_mutex_unlock(&mutex);
    }
    return (void *)own;
}

static void a_mutex_excludes_and_each_thread_has_its_own_storage(void) {
    pthread_t threads[WORKERS];
    for (long i = 0; i < WORKERS; i++)
        threads[i] = spawn(count, (void *)i);
    for (long i = 0; i < WORKERS; i++)
        CHECK(join(threads[i]) == (void *)i);
    CHECK(total == WORKERS * ROUNDS && own == 7);
}

static long turn;

static void *take_turn(void *argument) {
    pthread_mutex_lock(&mutex);
    while (turn != (long)argument)
        pthread_cond_wait(&changed, &mutex);
    turn++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    return NULL;
}

static void a_broadcast_reaches_every_waiter(void) {
    pthread_t threads[WORKERS];
    for (long i = WORKERS - 1; i >= 0; i--)
        threads[i] = spawn(take_turn, (void *)i);
    for (int i = 0; i < WORKERS; i++)
        join(threads[i]);
    CHECK(turn == WORKERS);
}

static int first_word, second_word;

static void *wait_on_first_word(void *unused) {
    CHECK(syscall(SYS_futex, &first_word, WAIT, 0, NULL) == 0);
    return unused;
}

static void futexes_compare_time_out_and_requeue(void) {
    struct timespec brief = {0, 20000000};
    FAILS(syscall(SYS_futex, &first_word, WAIT, 1, NULL), EAGAIN);
    FAILS(syscall(SYS_futex, (char *)&first_word + 1, WAIT, 0, NULL), EINVAL);
    long long start_ms = now_ms();
    FAILS(syscall(SYS_futex, &first_word, WAIT, 0, &brief), ETIMEDOUT);
    CHECK(now_ms() - start_ms >= 20);

    pthread_t thread = spawn(wait_on_first_word, NULL);
    FAILS(syscall(SYS_futex, &first_word, CMP_REQUEUE, 0, 1L, &second_word, 1), EAGAIN);
    while (syscall(SYS_futex, &first_word, CMP_REQUEUE, 0, 1L, &second_word, 0) != 1)
        sched_yield();
    CHECK(syscall(SYS_futex, &first_word, WAKE, 1) == 0);
    CHECK(syscall(SYS_futex, &second_word, WAKE, 1) == 1);
    join(thread);
}

static atomic_int ball;

/* Makes no system call, so only the timer lets the other side run. */
static void *rally(void *argument) {
    double sum = 0, step = (long)argument + 0.5;
    long steps = 0;
    for (int hit = (long)argument; hit < 10; hit += 2) {
        for (; ball != hit; steps++)
            sum += step;
        ball++;
    }
    CHECK(sum == steps * step);
    return NULL;
}

static void spinning_threads_are_preempted_and_keep_their_registers(void) {
    pthread_t thread = spawn(rally, (void *)1);
    rally((void *)0);
    join(thread);
}

static sem_t finished;

static void *post(void *unused) {
    sem_post(&finished);
    return unused;
}

static void ended_threads_give_their_places_back(void) {
    CHECK(sem_init(&finished, 0, 0) == 0);
    for (int i = 0; i < 1500; i++) {
        pthread_t thread = spawn(post, NULL);
        if (i % 2)
            join(thread);
        else
            CHECK(pthread_detach(thread) == 0);
        CHECK(sem_wait(&finished) == 0);
    }
}

static void *read_for_ever(void *descriptor) {
    char byte;
    sem_post(&finished);
    return (void *)read(*(int *)descriptor, &byte, 1);
}

static void a_blocked_thread_can_be_cancelled(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    pthread_t thread = spawn(read_for_ever, ends);
    CHECK(sem_wait(&finished) == 0 && usleep(10000) == 0);
    CHECK(pthread_cancel(thread) == 0 && join(thread) == PTHREAD_CANCELED);
}

static void a_name_is_cut_to_fit(void) {
    char name[16];
    CHECK(prctl(PR_SET_NAME, "a-name-that-is-too-long") == 0 && prctl(PR_GET_NAME, name) == 0);
    CHECK(strcmp(name, "a-name-that-is-") == 0);
}

static void clocks_agree_and_sleeps_last(void) {
    struct timeval day;
    struct timespec until, after;
    CHECK(gettimeofday(&day, NULL) == 0 && clock_gettime(CLOCK_REALTIME, &until) == 0);
    CHECK(day.tv_sec > 1700000000 && until.tv_sec >= day.tv_sec);
    until.tv_sec += until.tv_nsec >= 970000000;
    until.tv_nsec = (until.tv_nsec + 30000000) % 1000000000;
    CHECK(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &until, NULL) == 0);
    CHECK(clock_gettime(CLOCK_REALTIME, &after) == 0);
    CHECK(after.tv_sec > until.tv_sec ||
          (after.tv_sec == until.tv_sec && after.tv_nsec >= until.tv_nsec));
    FAILS(nanosleep(&(struct timespec){0, 1000000000}, NULL), EINVAL);
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after) == 0 && after.tv_sec + after.tv_nsec > 0);
}

static void *outlive(void *main_thread) {
    join(*(pthread_t *)main_thread);
    exit(0);
}

int main(void) {
    RUN(a_mutex_excludes_and_each_thread_has_its_own_storage);
    RUN(a_broadcast_reaches_every_waiter);
    RUN(futexes_compare_time_out_and_requeue);
    RUN(spinning_threads_are_preempted_and_keep_their_registers);
    RUN(ended_threads_give_their_places_back);
    RUN(a_blocked_thread_can_be_cancelled);
    RUN(a_name_is_cut_to_fit);
    RUN(clocks_agree_and_sleeps_last);
    static pthread_t main_thread;
    main_thread = pthread_self();
    spawn(outlive, &main_thread);
    pthread_exit(NULL);
}
