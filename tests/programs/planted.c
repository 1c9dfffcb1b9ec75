// Holds the bytes of WRPKRU and XRSTOR where the scan must find them. None is ever executed.

#include <stdio.h>

#define SECTION(name) ".section " name ", \"axR\", @progbits\n"
#define FUNCTION(name, body) \
    ".globl " #name "\n.type " #name ", @function\n" #name ":\n" body "\n" \
    ".size " #name ", . - " #name "\n"

// Moving a section removes these two.
__asm__(
    // The displacement is 0x00ef010f for as long as `neighbour` follows at once.
    SECTION(".text.in_displacement")
    FUNCTION(in_displacement, "lea neighbour + 0xef010e(%rip), %rax; ret")
    SECTION(".text.neighbour")
    FUNCTION(neighbour, "ret")

    SECTION("\".text.an odd (name)*\"")
    FUNCTION(ends_badly, "mov $7, %eax; ret; .byte 0x0f")
    SECTION(".text.starts_badly")
    FUNCTION(starts_badly, "add %ebp, %edi; mov $8, %eax; ret")

    // Neighbours in the opcode map, which load no keys.
    SECTION(".text.harmless")
    FUNCTION(harmless, "lfence; rdpkru; xsave (%rax); fxrstor (%rax); ret")
    ".text");

#ifdef COMPILED_IN
__asm__(
    SECTION(".text.compiled_in")
    FUNCTION(in_immediate, "mov $0xef010f00, %eax; ret")
    FUNCTION(restores, "xrstor (%rax); ret")
    FUNCTION(restores_near, "xrstor64 8(%rsp); ret")
    FUNCTION(restores_far, "xrstor 0x1000(%r9); ret")
    FUNCTION(first_half, "ret; .byte 0x0f")
    FUNCTION(second_half, "add %ebp, %edi; ret")
    // A gate's own sequence is worth nothing with a secret that its owner chose.
    FUNCTION(like_a_gate,
             "mov $0, %eax; wrpkru; cmp $0, %eax; jne 1f; xor like_a_gate(%rip), %r11; jnz 1f\n"
             "ret; 1: ud2")
    ".balign 4096\n"
    FUNCTION(across_pages, ".fill 4095, 1, 0x90; wrpkru; ret")
    ".text");
#endif

char *in_displacement(void);
void neighbour(void);
int ends_badly(void), starts_badly(void);

int main(void) {
    unsigned long distance = (unsigned long)in_displacement() - (unsigned long)neighbour;
    printf("%lx %d %d\n", distance, ends_badly(), starts_badly());
}
