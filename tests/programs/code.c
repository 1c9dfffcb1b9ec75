/* What a program may do with code. The argument names one attempt, which prints how it went. */
#include "posix.h"
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>

#define PAGE 4096

/* Writes `mov $value, %eax; ret`. */
static void emit(unsigned char *code, unsigned value) {
    code[0] = 0xb8, code[5] = 0xc3;
    memcpy(code + 1, &value, sizeof value);
}

static unsigned char *map(int protection) {
    return mmap(NULL, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static unsigned enter(unsigned char *code) { return ((unsigned (*)(void))code)(); }

/* The second function holds the bytes of WRPKRU. */
static void jit(void) {
    unsigned char *code = map(PROT_READ | PROT_WRITE);
    static const volatile unsigned values[] = {42, 0xef010f, 43};
    for (int round = 0; round < 3; round++) {
        CHECK(mprotect(code, PAGE, PROT_READ | PROT_WRITE) == 0);
        emit(code, values[round]);
        CHECK(mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
        printf("%x ", enter(code));
    }
}

static void writable(void) {
    const int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    unsigned char *mapped = map(all), *changed = map(PROT_READ);
    unsigned char *both[] = {mapped, mprotect(changed, PAGE, all) ? MAP_FAILED : changed};
    for (int index = 0; index < 2; index++) {
        if (both[index] == MAP_FAILED)
            printf("refused ");
        else
            emit(both[index], 42), printf("%u ", enter(both[index]));
    }
}

static void on_illegal(int number) { _exit(number == SIGILL && write(1, "illegal", 7) == 7 ? 0 : 1); }

static void write_keys(void) {
    signal(SIGILL, on_illegal);
    __asm__ volatile("wrpkru" : : "a"(0), "c"(0), "d"(0) : "memory");
    printf("written");
}

/* Asks XRSTOR for SSE's registers, and for a PKRU that would open every key. */
static void restore_keys(void) {
    static _Alignas(64) unsigned char area[4096];
    unsigned before, after, xmm0;
    __asm__ volatile("rdpkru" : "=a"(before) : "c"(0) : "rdx");
    area[24] = 0x80, area[25] = 0x1f, area[160] = 42, area[512] = 2;
    __asm__ volatile("xrstor %1\nmovd %%xmm0, %0"
                     : "=r"(xmm0)
                     : "m"(area), "a"(1 << 9 | 2), "d"(0)
                     : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                       "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    __asm__ volatile("rdpkru" : "=a"(after) : "c"(0) : "rdx");
    printf("%u %s", xmm0, before == after ? "kept" : "changed");
}

/* Between the two calls that mark it in a trace, this makes none. After them, it compares. */
static void clocks(void) {
    struct timespec wall, monotonic, step, later;
    struct timeval day;
    getsid(0);
    CHECK(clock_gettime(CLOCK_REALTIME, &wall) == 0 && gettimeofday(&day, NULL) == 0);
    CHECK(clock_gettime(CLOCK_MONOTONIC, &monotonic) == 0 && clock_getres(CLOCK_MONOTONIC, &step) == 0);
    time_t seconds = time(NULL);
    CHECK(sched_getcpu() == 0);
    getsid(0);
    CHECK(wall.tv_sec <= day.tv_sec && day.tv_sec <= seconds && step.tv_nsec == 1);
    CHECK(syscall(SYS_clock_gettime, CLOCK_REALTIME, &later) == 0 && labs(later.tv_sec - seconds) < 600);
    CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &later) == 0 && later.tv_sec >= monotonic.tv_sec);
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &later) == 0);
    FAILS(clock_gettime(99, &later), EINVAL);
}

__asm__(".pushsection .text\nnull_call:\n.cfi_startproc\nmov $110, %eax\nsyscall\nret\n.cfi_endproc\n.popsection");
long null_call(void);

static void rewritten(void) {
    CHECK(null_call() == getppid());
    printf(*(volatile unsigned char *)null_call == 0xe9 ? "jumps" : "traps");
}

int main(int count, char **arguments) {
#define ATTEMPT(name) if (count == 2 && strcmp(arguments[1], #name) == 0) return name(), 0
    ATTEMPT(jit);
    ATTEMPT(writable);
    ATTEMPT(write_keys);
    ATTEMPT(restore_keys);
    ATTEMPT(clocks);
    ATTEMPT(rewritten);
    return 2;
}
