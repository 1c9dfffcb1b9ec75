/* A system call keeps every register but rax, rcx and r11, the flags and the red zone. */
#include "posix.h"
#include <stdint.h>
#include <sys/syscall.h>

#define EACH_16(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11) f(12) f(13) f(14) f(15)
#define EACH_32(f) EACH_16(f) f(16) f(17) f(18) f(19) f(20) f(21) f(22) f(23) \
    f(24) f(25) f(26) f(27) f(28) f(29) f(30) f(31)
#define EACH_MASK(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7)

#define LOAD_XMM(n) "movups " #n "*64(%rdi), %xmm" #n "\n"
#define STORE_XMM(n) "movups %xmm" #n ", " #n "*64(%rsi)\n"
#define LOAD_YMM(n) "vmovups " #n "*64(%rdi), %ymm" #n "\n"
#define STORE_YMM(n) "vmovups %ymm" #n ", " #n "*64(%rsi)\n"
#define LOAD_ZMM(n) "vmovups " #n "*64(%rdi), %zmm" #n "\n"
#define STORE_ZMM(n) "vmovups %zmm" #n ", " #n "*64(%rsi)\n"
#define LOAD_MASK(n) "kmovq 2048+" #n "*8(%rdi), %k" #n "\n"
#define STORE_MASK(n) "kmovq %k" #n ", 2048+" #n "*8(%rsi)\n"

/* With unwind tables, so that the call is rewritten. */
#define FUNCTION(name, body)                                                                       \
    __asm__(".pushsection .text\n" #name ":\n.cfi_startproc\n" body                                \
            "ret\n.cfi_endproc\n.popsection")
#define CALL "mov $110, %eax\nsyscall\n"
_Static_assert(SYS_getppid == 110, "");

struct vectors {
    unsigned char vector[32][64];
    uint64_t mask[8];
};
typedef void across(const struct vectors *before, struct vectors *after);
across across_sse, across_avx, across_avx512;
FUNCTION(across_sse, EACH_16(LOAD_XMM) CALL EACH_16(STORE_XMM));
FUNCTION(across_avx, EACH_16(LOAD_YMM) CALL EACH_16(STORE_YMM) "vzeroupper\n");
FUNCTION(across_avx512, EACH_32(LOAD_ZMM) EACH_MASK(LOAD_MASK) CALL EACH_32(STORE_ZMM)
                            EACH_MASK(STORE_MASK) "vzeroupper\n");

/* The first 16 vectors hold `filled` bytes each, and the one that is `wide` all of its own. */
static void compare(across *call, int count, int bytes, int filled, int wide) {
    struct vectors before = {0}, after = {0};
    for (int n = 0; n < count; n++)
        for (int byte = 0; byte < (n < 16 && n != wide ? filled : bytes); byte++)
            before.vector[n][byte] = 1 + n * 7 + byte;
    for (int n = 0; count == 32 && n < 8; n++)
        before.mask[n] = 0x8182838485868788 + n;
    call(&before, &after);
    CHECK(memcmp(&before, &after, sizeof before) == 0);
}

static void vectors_and_masks(void) {
    compare(across_sse, 16, 16, 16, -1);
    for (int wide = -1; wide < 16; wide++) {
        if (__builtin_cpu_supports("avx"))
            compare(across_avx, 16, 32, 16, wide);
        if (__builtin_cpu_supports("avx512bw"))
            compare(across_avx512, 32, 64, 16, wide), compare(across_avx512, 32, 64, 32, wide);
    }
}

uint64_t flags_across(uint64_t flags);
FUNCTION(flags_across, "push %rdi\npopf\n" CALL "pushf\npop %rax\ncld\n");

static void flags(void) {
    const uint64_t kept[] = {0x1, 0x4, 0x10, 0x40, 0x80, 0x400, 0x800}, all = 0xcd5;
    for (int n = 0; n < 7; n++) {
        CHECK((flags_across(kept[n]) & all) == kept[n]);
        CHECK((flags_across(all ^ kept[n]) & all) == (all ^ kept[n]));
    }
}

#define EACH_INTEGER(f) f(rbx, 1) f(rbp, 2) f(r12, 3) f(r13, 4) f(r14, 5) f(r15, 6) f(rdi, 7) \
    f(rsi, 8) f(rdx, 9) f(r8, 10) f(r9, 11) f(r10, 12)
#define SET(name, n) "mov $-" #n ", %" #name "\n"
#define DIFFER(name, n) "xor $-" #n ", %" #name "\nor %" #name ", %rax\n"
#define MARK(n) "movq $" #n ", -8-8*" #n "(%rsp)\n"
#define DIFFER_MARK(n) "mov -8-8*" #n "(%rsp), %rcx\nxor $" #n ", %rcx\nor %rcx, %rax\n"
uint64_t integers_changed(void);
FUNCTION(integers_changed,
         "push %rbx\npush %rbp\npush %r12\npush %r13\npush %r14\npush %r15\n" EACH_16(MARK)
             EACH_INTEGER(SET) CALL "xor %eax, %eax\n" EACH_INTEGER(DIFFER) EACH_16(DIFFER_MARK)
         "pop %r15\npop %r14\npop %r13\npop %r12\npop %rbp\npop %rbx\n");

long with_no_stack(void);
FUNCTION(with_no_stack, "mov %rsp, %rdx\nxor %esp, %esp\n" CALL "mov %rdx, %rsp\n");

long double x87_across(long double value);
FUNCTION(x87_across, "fldt 8(%rsp)\n" CALL);

static void integers_and_the_stack(void) {
    CHECK(integers_changed() == 0);
    CHECK(with_no_stack() == getppid());
    CHECK(x87_across(1.0L / 3) == 1.0L / 3);
}

int main(void) {
    RUN(vectors_and_masks);
    RUN(flags);
    RUN(integers_and_the_stack);
}
