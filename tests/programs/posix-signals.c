/* Handlers, masks, restarts, faults and timers. */
#include "posix.h"
#include <fenv.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

static volatile sig_atomic_t calls;
static siginfo_t last;
static sigset_t mask_in_handler;

static void record(int number, siginfo_t *info, void *context) {
    CHECK(info->si_signo == number && context);
    last = *info;
    pthread_sigmask(SIG_BLOCK, NULL, &mask_in_handler);
    calls++;
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    calls = 0;
    CHECK(sigaction(number, &action, NULL) == 0);
}

static sigset_t change_mask(int how, int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    CHECK(pthread_sigmask(how, &set, NULL) == 0);
    return set;
}

static void tick_every(long microseconds) {
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    CHECK(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static void a_handler_runs_before_kill_returns(void) {
    handle(SIGUSR1, record, 0);
    CHECK(kill(getpid(), SIGUSR1) == 0 && calls == 1);
    CHECK(last.si_code == SI_USER && last.si_pid == getpid());
    CHECK(sigismember(&mask_in_handler, SIGUSR1));

    struct sigaction action;
    handle(SIGUSR1, record, SA_NODEFER | SA_RESETHAND);
    CHECK(kill(getpid(), SIGUSR1) == 0 && !sigismember(&mask_in_handler, SIGUSR1));
    CHECK(sigaction(SIGUSR1, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    FAILS(sigaction(SIGKILL, &action, NULL), EINVAL);
    CHECK(raise(SIGCHLD) == 0 && raise(SIGWINCH) == 0);
}

static void blocked_signals_merge_or_queue(void) {
    sigset_t pending;
    handle(SIGUSR1, record, 0);
    change_mask(SIG_BLOCK, SIGUSR1);
    CHECK(raise(SIGUSR1) == 0 && raise(SIGUSR1) == 0 && calls == 0);
    CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1));
    change_mask(SIG_UNBLOCK, SIGUSR1);
    CHECK(calls == 1);

    sigset_t set = change_mask(SIG_BLOCK, SIGRTMIN);
    for (int value = 0; value < 3; value++)
        CHECK(sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = value}) == 0);
    for (int value = 0; value < 3; value++)
        CHECK(sigwaitinfo(&set, &last) == SIGRTMIN && last.si_value.sival_int == value);
    FAILS(sigtimedwait(&set, NULL, &(struct timespec){0, 1000000}), EAGAIN);
}

static void a_temporary_mask_lets_a_signal_in_and_is_undone(void) {
    sigset_t none, after;
    sigemptyset(&none);
    handle(SIGUSR1, record, SA_RESTART);
    change_mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1);
    FAILS(sigsuspend(&none), EINTR);
    raise(SIGUSR1);
    CHECK(calls == 1);
    FAILS(ppoll(NULL, 0, NULL, &none), EINTR);
    CHECK(calls == 2 && sigprocmask(SIG_BLOCK, NULL, &after) == 0 && sigismember(&after, SIGUSR1));
    change_mask(SIG_UNBLOCK, SIGUSR1);
}

static int ends[2];

static void write_on_third_call(int number, siginfo_t *info, void *context) {
    record(number, info, context);
    if (calls == 3)
        CHECK(write(ends[1], "x", 1) == 1);
}

static void calls_restart_only_when_asked_and_sleeps_never(void) {
    char byte;
    struct timespec left;
    CHECK(pipe(ends) == 0);
    handle(SIGALRM, record, 0);
    tick_every(5000);
    FAILS(read(ends[0], &byte, 1), EINTR);
    handle(SIGALRM, write_on_third_call, SA_RESTART);
    CHECK(read(ends[0], &byte, 1) == 1 && calls >= 3);
    FAILS(nanosleep(&(struct timespec){1000, 0}, &left), EINTR);
    CHECK(left.tv_sec > 800 && left.tv_sec <= 1000);
    tick_every(0);
    CHECK(alarm(100) == 0 && alarm(0) > 0);
}

static void disturb_registers(int number, siginfo_t *info, void *context) {
    CHECK(fegetround() == FE_TONEAREST);
    fesetround(FE_DOWNWARD);
    __asm__ volatile("pcmpeqd %%xmm0, %%xmm0; pcmpeqd %%xmm1, %%xmm1" ::: "xmm0", "xmm1");
    record(number, info, context);
}

static void a_signal_interrupts_a_loop_and_leaves_its_registers(void) {
    double sum = 0;
    long steps = 0;
    handle(SIGALRM, disturb_registers, 0);
    fesetround(FE_UPWARD);
    tick_every(2000);
    for (; calls < 5; steps++)
        sum += 0.5;
    tick_every(0);
    CHECK(sum == steps * 0.5 && fegetround() == FE_UPWARD);
    fesetround(FE_TONEAREST);
}

/* A call that a signal follows closely must take effect once, and keep its result. */
static void no_call_is_lost_or_repeated_under_a_rain_of_signals(void) {
    handle(SIGALRM, record, SA_RESTART);
    tick_every(200);
    for (long sent = 0, got; calls < 100; sent++)
        CHECK(write(ends[1], &sent, 8) == 8 && read(ends[0], &got, 8) == 8 && got == sent);
    tick_every(0);
}

static void writing_to_nobody_is_sigpipe(void) {
    handle(SIGPIPE, record, 0);
    close(ends[0]);
    FAILS(write(ends[1], "x", 1), EPIPE);
    CHECK(calls == 1);
}

static void *wait_for_signal(void *set) {
    int number;
    CHECK(sigwait(set, &number) == 0);
    return (void *)(long)number;
}

static void a_process_signal_finds_the_thread_that_waits_for_it(void) {
    sigset_t set = change_mask(SIG_BLOCK, SIGTERM);
    pthread_t thread = spawn(wait_for_signal, &set);
    CHECK(usleep(10000) == 0 && kill(getpid(), SIGTERM) == 0);
    CHECK(join(thread) == (void *)SIGTERM);
    change_mask(SIG_UNBLOCK, SIGTERM);
}

static void unprotect(int number, siginfo_t *info, void *context) {
    record(number, info, context);
    CHECK(mprotect((void *)((uintptr_t)info->si_addr & ~4095UL), 4096, PROT_READ | PROT_WRITE) ==
          0);
}

static void skip_instruction(int number, siginfo_t *info, void *context) {
    record(number, info, context);
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 42;
}

static void a_handler_can_mend_a_fault(void) {
    volatile char *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    handle(SIGSEGV, unprotect, 0);
    page[5] = 9;
    CHECK(calls == 1 && page[5] == 9 && last.si_addr == page + 5 && last.si_code == SEGV_ACCERR);

    long result = 0;
    handle(SIGILL, skip_instruction, 0);
    __asm__ volatile("ud2" : "+a"(result) : : "memory");
    CHECK(result == 42);
    handle(SIGFPE, skip_instruction, 0);
    __asm__ volatile("divl %%ecx" : "+a"(result) : "c"(0) : "rdx", "memory");
    CHECK(calls == 1 && last.si_code == FPE_INTDIV);
}

static sigjmp_buf escape;
static char spare_stack[1 << 16];

static void escape_from_overflow(int number, siginfo_t *info, void *context) {
    stack_t stack;
    record(number, info, context);
    CHECK((size_t)((char *)__builtin_frame_address(0) - spare_stack) < sizeof spare_stack);
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_ONSTACK);
    siglongjmp(escape, 1);
}

static int descend(volatile char *above) {
    volatile char frame[256] = {*above};
    return calls ? 0 : descend(frame) + frame[1];
}

static void *overflow(void *unused) {
    CHECK(sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL) == 0);
    if (sigsetjmp(escape, 1) == 0)
        descend("");
    return unused;
}

static void an_overflow_is_handled_on_the_alternate_stack(void) {
    handle(SIGSEGV, escape_from_overflow, SA_ONSTACK);
    join(spawn(overflow, NULL));
    CHECK(calls == 1);
}

int main(void) {
    RUN(a_handler_runs_before_kill_returns);
    RUN(blocked_signals_merge_or_queue);
    RUN(a_temporary_mask_lets_a_signal_in_and_is_undone);
    RUN(calls_restart_only_when_asked_and_sleeps_never);
    RUN(a_signal_interrupts_a_loop_and_leaves_its_registers);
    RUN(no_call_is_lost_or_repeated_under_a_rain_of_signals);
    RUN(writing_to_nobody_is_sigpipe);
    RUN(a_process_signal_finds_the_thread_that_waits_for_it);
    RUN(a_handler_can_mend_a_fault);
    RUN(an_overflow_is_handled_on_the_alternate_stack);
}
