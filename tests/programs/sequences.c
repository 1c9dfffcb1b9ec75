/* Code that happens to hold the bytes of WRPKRU or XRSTOR, in each of the ways that it can. It checks
 * that each function works, and prints how many such sequences it finds in itself. */
#include "posix.h"
#include <stdint.h>

#ifdef UNWIND_TABLES
#define FUNCTION(name, body) #name ":\n.cfi_startproc\n" body "ret\n.cfi_endproc\n"
#else
#define FUNCTION(name, body) #name ":\n" body "ret\n"
#endif

/* As a distance, this is the bytes 0f ae 28 00. */
#define FAR "0x28ae0f"

uint64_t add(uint32_t), across(uint64_t), constant(void), wide_constant(void), load(void);
uint64_t call(void), call_indirect(void), branch(int);
extern const unsigned char first[], last[];

__asm__(".pushsection .text\n"
    "first:\n"
    /* As in libnettle's SM3: c1 c7 0f, 01 ef. */
    FUNCTION(add, "push %rbp\nmov $5, %ebp\nrol $15, %edi\nadd %ebp, %edi\nmov %edi, %eax\npop %rbp\n")
    /* b0 0f, ae, 28 c0: each instruction is too short for a jump. */
    FUNCTION(across, "push %rdi\nmov %rsp, %rdi\nmov $15, %al\nscasb\nsub %al, %al\nsub %rsp, %rdi\n"
                     "pop %rax\nadd %rdi, %rax\n")
    /* The flags must outlive the load. */
    FUNCTION(constant, "stc\nmov $0xef010f, %eax\nadc $0, %eax\n")
    FUNCTION(wide_constant, "movabs $0x8877ef010f332211, %r9\nmov %r9, %rax\n")
    FUNCTION(load, "mov 1f+" FAR "(%rip), %rax\n1:\n.set .Lloaded, 1b+" FAR "\n")
    ".skip 16, 0xcc\n"
    FUNCTION(call, "call 1f+" FAR "\n1:\n.set .Lcalled, 1b+" FAR "\n")
    ".skip 16, 0xcc\n"
    FUNCTION(branch, "xor %eax, %eax\ntest %edi, %edi\n.byte 0x0f, 0x85\n.long " FAR "\n1:\n"
                     ".set .Lbranched, 1b+" FAR "\n")
    ".skip 16, 0xcc\n"
    FUNCTION(call_indirect, "call *1f+" FAR "(%rip)\n1:\n.set .Lpointer, 1b+" FAR "\n")
    "last:\n"
    ".org .Lloaded, 0xcc\n.quad 0x1122334455667788\n"
    /* It returns the address that it was called from. */
    ".org .Lcalled, 0xcc\nmov (%rsp), %rax\nret\n"
    ".org .Lbranched, 0xcc\nmov $9, %eax\nret\n"
    ".org .Lpointer, 0xcc\n.quad .Lcalled\n"
    ".popsection");

int main(void) {
    CHECK(add(2) == 65541 && across(41) == 42);
    volatile uint64_t one = 1;
    CHECK(constant() == 0xef0110 && wide_constant() + (one << 24) == 0x8877ef0110332211);
    CHECK(load() == 0x1122334455667788);
    CHECK(call() == (uintptr_t)call + 5 && branch(0) == 0 && branch(1) == 9);
    CHECK(call_indirect() == (uintptr_t)call_indirect + 6);

    int found = 0;
    for (const volatile unsigned char *at = first; at < last; at++)
        found += at[0] == 0x0f && ((at[1] == 1 && at[2] == 0xef) || (at[1] == 0xae && at[2] == 0x28));
    printf("%d\n", found);
}
