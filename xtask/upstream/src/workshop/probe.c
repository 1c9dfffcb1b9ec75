/* What a configure script's test program has in place of an image.
 *
 * It runs on the build machine, but its verdict is about the guest. So the only calls that reach
 * the host are ones that every Linux has and that `posix` has too. Any other is ENOSYS. */

#include <errno.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* posix::TRAP, on which musl makes the call with a `syscall` instruction. */
#define ASK_THE_HOST (-512)

long __caisson_syscall(long number, const long arguments[6])
{
	switch (number) {
	case SYS_socket:
		return arguments[0] == AF_INET ? ASK_THE_HOST : -EAFNOSUPPORT;
	case SYS_read: case SYS_readv: case SYS_pread64: case SYS_lseek: case SYS_sendfile:
	case SYS_write: case SYS_writev: case SYS_pwrite64: case SYS_ftruncate: case SYS_fsync:
	case SYS_open: case SYS_openat: case SYS_close: case SYS_unlink: case SYS_rename:
	case SYS_mkdir: case SYS_rmdir: case SYS_getcwd: case SYS_getdents64: case SYS_umask:
	case SYS_stat: case SYS_lstat: case SYS_fstat: case SYS_newfstatat: case SYS_access:
	case SYS_dup: case SYS_dup2: case SYS_pipe: case SYS_pipe2: case SYS_fcntl: case SYS_eventfd2:
	case SYS_poll: case SYS_select: case SYS_epoll_create1: case SYS_epoll_ctl: case SYS_epoll_pwait:
	case SYS_brk: case SYS_mmap: case SYS_munmap: case SYS_mremap: case SYS_mprotect: case SYS_madvise:
	case SYS_rt_sigaction: case SYS_rt_sigprocmask: case SYS_tkill: case SYS_futex:
	case SYS_clock_gettime: case SYS_nanosleep: case SYS_getpid: case SYS_gettid:
	case SYS_set_tid_address: case SYS_exit: case SYS_exit_group:
		return ASK_THE_HOST;
	default:
		return -ENOSYS;
	}
}

/* An image takes these from `caisson-mem`, so musl is built without them. */

void *memmove(void *to, const void *from, size_t count)
{
	char *target = to;
	const char *source = from;
	for (size_t done = 0; done < count; done++) {
		size_t at = target < source ? done : count - 1 - done;
		target[at] = source[at];
	}
	return to;
}

void *memcpy(void *to, const void *from, size_t count)
{
	return memmove(to, from, count);
}

void *memset(void *to, int byte, size_t count)
{
	while (count--)
		((char *)to)[count] = byte;
	return to;
}

int memcmp(const void *first, const void *second, size_t count)
{
	for (const unsigned char *a = first, *b = second; count--; a++, b++)
		if (*a != *b)
			return *a - *b;
	return 0;
}

int bcmp(const void *first, const void *second, size_t count)
{
	return memcmp(first, second, count);
}

size_t strlen(const char *text)
{
	size_t length = 0;
	while (text[length])
		length++;
	return length;
}
