/* Replaces musl's arch/x86_64/crt_arch.h, which also takes the address of _DYNAMIC relative to the
 * instruction pointer. In a static program that address is zero, which is out of reach from where
 * an image is linked. Only a program that relocates itself needs it. */

__asm__(
	".pushsection .text." START ", \"ax\", @progbits\n"
	".globl " START "\n"
	".type " START ", @function\n"
	START ":\n"
	"	xor %ebp, %ebp\n"
	"	mov %rsp, %rdi\n"
	"	and $-16, %rsp\n"
	"	call " START "_c\n"
	".size " START ", . - " START "\n"
	".popsection\n"
);
