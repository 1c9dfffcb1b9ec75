/* Replaces musl's arch/x86_64/syscall_arch.h: a system call is first tried as a gate call.
 * No VDSO_* macro is defined, so musl looks for no vDSO. */

#define __SYSCALL_LL_E(x) (x)
#define __SYSCALL_LL_O(x) (x)
#define IPC_64 0

/* posix::TRAP: the call needs the caller's registers, so it must come as an instruction. */
#define __CAISSON_TRAP (-512)

long __caisson_syscall(long number, const long arguments[6]);

static __inline long __syscall6(long number, long a, long b, long c, long d, long e, long f)
{
	const long arguments[6] = { a, b, c, d, e, f };
	long result = __caisson_syscall(number, arguments);
	if (__builtin_expect(result != __CAISSON_TRAP, 1))
		return result;

	register long fourth __asm__("r10") = d;
	register long fifth __asm__("r8") = e;
	register long sixth __asm__("r9") = f;
	__asm__ __volatile__("syscall"
		: "+a"(number)
		: "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
		: "rcx", "r11", "memory");
	return number;
}

/* These are functions because musl wraps each of the names in a macro of its own. */

static __inline long __syscall5(long number, long a, long b, long c, long d, long e)
{
	return __syscall6(number, a, b, c, d, e, 0);
}

static __inline long __syscall4(long number, long a, long b, long c, long d)
{
	return __syscall6(number, a, b, c, d, 0, 0);
}

static __inline long __syscall3(long number, long a, long b, long c)
{
	return __syscall6(number, a, b, c, 0, 0, 0);
}

static __inline long __syscall2(long number, long a, long b)
{
	return __syscall6(number, a, b, 0, 0, 0, 0);
}

static __inline long __syscall1(long number, long a)
{
	return __syscall6(number, a, 0, 0, 0, 0, 0);
}

static __inline long __syscall0(long number)
{
	return __syscall6(number, 0, 0, 0, 0, 0, 0);
}
