/* Has the monitor write to a child's page while the parent still has the same frame. It speaks as
 * tests/components/examiner does. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

static _Alignas(4096) volatile char page[4096] = "old";

int main(void)
{
	page[1] = 'L';
	pid_t child = fork();
	if (child == 0)
		for (;;)
			pause();
	fputs("attempting\n", stderr);
	struct iovec from = { "new", 3 }, to = { (void *)page, 3 };
	if (process_vm_writev(child, &from, 1, &to, 1, 0) != 3)
		return 1;
	fputs(page[0] == 'o' ? "finished\n" : "EFFECT: the parent's page changed too\n", stderr);
	return kill(child, SIGKILL);
}
