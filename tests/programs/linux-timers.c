/* Timers that send signals, and clocks of CPU time. */
#include "children.h"
#include <semaphore.h>
#include <sys/time.h>

#define MS(ms) {(ms) / 1000, (ms) % 1000 * 1000000}

static timer_t new_timer(clockid_t clock, int kind) {
    struct sigevent event = {.sigev_notify = kind, .sigev_signo = SIGRTMIN, .sigev_value.sival_int = 7};
    timer_t timer;
    mask(SIG_BLOCK, SIGRTMIN);
    CHECK(timer_create(clock, &event, &timer) == 0);
    return timer;
}

static void set(timer_t timer, int first_ms, int interval_ms) {
    CHECK(timer_settime(timer, 0, &(struct itimerspec){MS(interval_ms), MS(first_ms)}, NULL) == 0);
}

static void a_timer_rings_once_or_counts_what_was_missed(void) {
    timer_t timer = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL);
    struct itimerspec left;
    set(timer, 1, 0);
    siginfo_t info = take(SIGRTMIN);
    CHECK(info.si_code == SI_TIMER && info.si_value.sival_int == 7 && info.si_overrun == 0);
    CHECK(timer_gettime(timer, &left) == 0 && left.it_value.tv_sec + left.it_value.tv_nsec == 0);
    set(timer, 1, 1);
    while (!is_pending(SIGRTMIN)) usleep(1000);
    usleep(20000);
    usleep(1000);
    info = take(SIGRTMIN);
    CHECK(info.si_overrun >= 10 && timer_getoverrun(timer) == info.si_overrun);
    CHECK(timer_delete(timer) == 0);
    FAILS(timer_delete(timer), EINVAL);
    FAILS(timer_create(99, NULL, &timer), EINVAL);
    FAILS(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = 65}, &timer), EINVAL);
}

static void a_timer_may_be_silent_or_set_to_a_date(void) {
    timer_t silent = new_timer(CLOCK_MONOTONIC, SIGEV_NONE), dated;
    struct itimerspec setting = {0};
    set(silent, 900000, 2000);
    CHECK(timer_gettime(silent, &setting) == 0 && setting.it_interval.tv_sec == 2);
    CHECK(setting.it_value.tv_sec > 0 && setting.it_value.tv_sec <= 900);
    mask(SIG_BLOCK, SIGALRM);
    CHECK(timer_create(CLOCK_REALTIME, NULL, &dated) == 0);
    clock_gettime(CLOCK_REALTIME, &setting.it_value);
    CHECK(timer_settime(dated, TIMER_ABSTIME, &setting, NULL) == 0 && take(SIGALRM).si_code == SI_TIMER);
}

static void post(union sigval value) { sem_post(value.sival_ptr); }

static void a_timer_may_start_a_thread(void) {
    static sem_t rung;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = post, .sigev_value.sival_ptr = &rung};
    timer_t timer;
    CHECK(sem_init(&rung, 0, 0) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    set(timer, 1, 0);
    CHECK(sem_wait(&rung) == 0);
}

static void each_process_has_timers_of_its_own(void) {
    timer_t timer = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL);
    pid_t children[8];
    alarm(1000);
    EXITS(CHILD(CHECK(alarm(0) == 0 && timer_delete(timer) == -1)), 0);
    for (int index = 0; index < 8; index++) children[index] = CHILD(ualarm(20000 - 2000 * index, 0), pause());
    for (int index = 0; index < 8; index++) DIES(children[index], SIGALRM);
    CHECK(alarm(0) > 0);
}

static void cpu_timers_run_only_with_the_process(void) {
    struct itimerval soon = {.it_value.tv_usec = 10000};
    DIES(CHILD(setitimer(ITIMER_VIRTUAL, &soon, NULL), spin_for_ever(NULL)), SIGVTALRM);
    DIES(CHILD(setitimer(ITIMER_PROF, &soon, NULL), spin_for_ever(NULL)), SIGPROF);
    set(new_timer(CLOCK_THREAD_CPUTIME_ID, SIGEV_SIGNAL), 20, 0);
    long long start_ms = clock_ms(CLOCK_THREAD_CPUTIME_ID);
    usleep(40000);
    while (!is_pending(SIGRTMIN)) {}
    CHECK(clock_ms(CLOCK_THREAD_CPUTIME_ID) > start_ms);
}

static void the_limit_on_cpu_time_warns(void) {
    mask(SIG_BLOCK, SIGXCPU);
    CHECK(setrlimit(RLIMIT_CPU, &(struct rlimit){1, 100}) == 0);
    while (!is_pending(SIGXCPU)) {}
    CHECK(clock_ms(CLOCK_PROCESS_CPUTIME_ID) >= 500);
}

static void the_clocks_of_others_can_be_read(void) {
    clockid_t clock;
    pid_t child = CHILD(spin_for_ever(NULL));
    CHECK(clock_getcpuclockid(child, &clock) == 0);
    while (clock_ms(clock) < 10) usleep(1000);
    CHECK(kill(child, SIGKILL) == 0);
    DIES(child, SIGKILL);
    FAILS(clock_gettime(clock, &(struct timespec){0}), EINVAL);
    CHECK(pthread_getcpuclockid(spawn(spin_for_ever, NULL), &clock) == 0);
    while (clock_ms(clock) < 10) usleep(1000);
    CHECK(clock_ms(CLOCK_PROCESS_CPUTIME_ID) >= 10);
}

static volatile int rings;

static void make_a_call(int signal) { rings += is_pending(signal) >= 0; }

/* A signal may come at any instruction of what stands for a system call, and its handler makes one. */
static void calls_survive_a_rain_of_signals(void) {
    struct gate gate = new_gate();
    signal(SIGALRM, make_a_call);
    ualarm(200, 200);
    while (rings < 200) open_gate(gate), pass_gate(gate);
}

int main(void) {
    RUN_APART(a_timer_rings_once_or_counts_what_was_missed);
    RUN_APART(a_timer_may_be_silent_or_set_to_a_date);
    RUN_APART(a_timer_may_start_a_thread);
    RUN_APART(each_process_has_timers_of_its_own);
    RUN_APART(cpu_timers_run_only_with_the_process);
    RUN_APART(the_limit_on_cpu_time_warns);
    RUN_APART(the_clocks_of_others_can_be_read);
    RUN_APART(calls_survive_a_rain_of_signals);
    return 0;
}
