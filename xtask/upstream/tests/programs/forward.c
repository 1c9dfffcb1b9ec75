/* A `posix` that answers every call itself, from the host's kernel but for one. */

#include <sys/syscall.h>

long __caisson_syscall(long number, const long arguments[6])
{
	if ((unsigned long)__builtin_frame_address(0) % 16)
		__builtin_trap();
	/* An answer that the host never gives shows that a call came this way. */
	if (number == SYS_getppid)
		return 1L << 30;

	register long fourth __asm__("r10") = arguments[3];
	register long fifth __asm__("r8") = arguments[4];
	register long sixth __asm__("r9") = arguments[5];
	__asm__ volatile("syscall"
		: "+a"(number)
		: "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(fourth), "r"(fifth), "r"(sixth)
		: "rcx", "r11", "memory");
	return number;
}
