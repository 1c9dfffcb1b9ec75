/* Exercises each file that is laid over musl, and prints which way its calls went. */

#define _GNU_SOURCE
#include <assert.h>
#include <complex.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static int ends[2];
static atomic_int reader_id;

static void pass_six_arguments(void)
{
	int file = memfd_create("pages", 0);
	assert(pwrite(file, "second", 7, 4096) == 7);
	assert(!strcmp(mmap(0, 4096, PROT_READ, MAP_PRIVATE, file, 4096), "second"));

	/* recvfrom is cancellable. Binding no name makes the kernel choose one. */
	struct sockaddr sender = { AF_UNIX };
	assert(!bind(ends[1], &sender, sizeof sender.sa_family));
	assert(write(ends[1], "x", 1) == 1);
	char byte = 0;
	sender.sa_family = AF_UNSPEC;
	socklen_t length = sizeof sender;
	assert(recvfrom(ends[0], &byte, 1, MSG_DONTWAIT, &sender, &length) == 1);
	assert(byte == 'x' && sender.sa_family == AF_UNIX && length < sizeof sender);
	assert(recv(ends[0], &byte, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
}

static void *write_when_cancelled(void *unused)
{
	pthread_cancel(pthread_self());
	write(ends[1], "x", 1);
	return 0;
}

static void *read_for_ever(void *unused)
{
	char byte;
	reader_id = gettid();
	read(ends[0], &byte, 1);
	return 0;
}

static int reader_is_asleep(void)
{
	char path[64], state = 0;
	sprintf(path, "/proc/self/task/%d/stat", reader_id);
	FILE *file = fopen(path, "r");
	if (file) {
		fscanf(file, "%*d %*s %c", &state);
		fclose(file);
	}
	return state == 'S';
}

static void expect_cancelled(pthread_t thread)
{
	void *result;
	assert(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}

int main(void)
{
	int forwarded = getppid() == 1 << 30;
	/* A lost cancellation ends the run here, in place of a hang. */
	alarm(120);
	assert(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	pass_six_arguments();

	pthread_t thread;
	char byte;
	assert(!pthread_create(&thread, 0, write_when_cancelled, 0));
	expect_cancelled(thread);
	assert(recv(ends[0], &byte, 1, MSG_DONTWAIT) == -1);

	/* The host restarts an interrupted call inside forward.c, where `posix` would answer TRAP. */
	if (!forwarded) {
		assert(!pthread_create(&thread, 0, read_for_ever, 0));
		while (!reader_is_asleep())
			usleep(1000);
		pthread_cancel(thread);
		expect_cancelled(thread);
	}

	volatile long double complex infinite = CMPLXL(INFINITY, NAN), finite = CMPLXL(2, 3);
	assert(creall(infinite * finite) == INFINITY && finite * finite == CMPLXL(-5, 12));
	puts(forwarded ? "forwarded" : "trapped");
}
