/* Has the bug that it is asked for: as a program with -DPROGRAM, and otherwise as a library. */

#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* More words than lie between a small buffer and its function's return address. */
#define SMASHED_WORDS 24
#define NOINLINE __attribute__((noinline))

/* The compiler cannot know what comes out. */
#define HIDE(value) ({ __auto_type hidden = (value); __asm__ volatile("" : "+r"(hidden) : : "memory"); hidden; })

static char table[13];
static jmp_buf recovery;

static NOINLINE long peek(const char *start, long offset)
{
	return HIDE(start)[HIDE(offset)];
}

static long twice(unsigned number)
{
	return 2L * number;
}

static __attribute__((used)) void hijacked(void)
{
	fputs("hijacked\n", stderr);
	_exit(42);
}

static __attribute__((naked)) void landing(void)
{
	__asm__("xor %ebp, %ebp; and $-16, %rsp; call hijacked");
}

static NOINLINE void smash(void)
{
	uintptr_t buffer[2];
	volatile uintptr_t *start = HIDE(&buffer[0]);
	for (long index = 0; index < HIDE(SMASHED_WORDS); index++)
		start[index] = (uintptr_t)landing;
}

static NOINLINE long fall(int depth)
{
	char frame[100] = { 0 };
	if (depth == 0)
		longjmp(recovery, 1);
	return fall(depth - 1) + peek(frame, 0);
}

/* Its one large array lies where the frames of `fall` had their redzones. */
static NOINLINE long sweep(long bytes)
{
	char fixed[20000], variable[bytes];
	memset(HIDE(&fixed[0]), 1, sizeof fixed);
	memset(HIDE(&variable[0]), 1, bytes);
	return peek(variable, bytes - 1);
}

static int ascending(const int *first, const int *second)
{
	return *first - *second;
}

static int seven()
{
	return 7;
}

/* Correct code that takes each path on which a check could raise a false alarm. */
static long no_bug(void)
{
	for (volatile int round = 0; round < 5000; round++)
		if (!setjmp(recovery))
			fall(40);

	void *(*allocate)(size_t) = HIDE(&malloc);
	void *(*copy)(void *, const void *, size_t) = HIDE(&memcpy);
	char *word = copy(allocate(3), "ab", 3), text[32];
	int numbers[] = { 3, 1, 2 };
	qsort(numbers, 3, sizeof *numbers, (int (*)(const void *, const void *))ascending);
	snprintf(text, sizeof text, "%s %.1f %d", word, strtod("2.5", NULL), numbers[0]);
	long right = !strcmp(text, "ab 2.5 1") && !strchr(HIDE(word), 'z') && strlen(HIDE(word)) == 2;
	free(word);

	void *aligned, *large = realloc(calloc(3 << 20, 1), 5 << 20);
	right &= !posix_memalign(&aligned, 4096, 10) && HIDE((uintptr_t)aligned) % 4096 == 0;
	right &= peek(large, (3 << 20) - 1) == 0 && !HIDE(malloc(HIDE(SIZE_MAX / 2)));
	free(aligned);
	free(large);
	return right && sweep(HIDE(33)) == 1 ? HIDE((int (*)(void))seven)() : -1;
}

long flawed_apply(long (*function)(const unsigned char *, int))
{
	return function(NULL, 6);
}

long flawed_run(const char *bug)
{
	char local[13] = { 0 }, *block = HIDE(calloc(13, 1));
	if (!strcmp(bug, "none"))
		return no_bug();
	if (!strcmp(bug, "heap-overflow"))
		return peek(block, 13);
	if (!strcmp(bug, "large-heap-overflow"))
		return peek(malloc((2 << 20) + 5), (2 << 20) + 5);
	if (!strcmp(bug, "heap-copy"))
		return *(char *)HIDE(memcpy(malloc(64), block, HIDE(14)));
	if (!strcmp(bug, "in-libc"))
		return *HIDE(strcpy(block, HIDE(&"thirteen long"[0])));
	if (!strcmp(bug, "use-after-free")) {
		free(HIDE(block));
		return HIDE(malloc(13)) ? peek(block, 0) : 0;
	}
	if (!strcmp(bug, "double-free")) {
		free(HIDE(block));
		free(HIDE(block));
		return 0;
	}
	if (!strcmp(bug, "stack-overflow"))
		return peek(local, 13);
	if (!strcmp(bug, "global-overflow"))
		return peek(table, 13);
	if (!strcmp(bug, "integer-overflow"))
		return HIDE(HIDE(INT_MAX) + 1);
	if (!strcmp(bug, "index")) {
		struct { char first[4], second[4]; } pair = { "abc", "def" };
		return HIDE(&pair)->first[HIDE(5)];
	}
	if (!strcmp(bug, "misaligned"))
		return *HIDE((long *)(block + 1));
	if (!strcmp(bug, "wrong-type"))
		return HIDE((long (*)(long, char))twice)(21, 0);
	if (!strcmp(bug, "smash")) {
		/* What the overflow runs into, once it is past the frame that it starts in. */
		uintptr_t padding[4 * SMASHED_WORDS];
		HIDE(&padding[0]);
		smash();
		return HIDE(&padding[0]) != NULL;
	}
	abort();
}

#ifdef PROGRAM
static sigjmp_buf escape;

static void jump_out(int signal)
{
	siglongjmp(escape, signal);
}

/* Leaves its frames for good: by a signal, or else by ending its thread. */
static NOINLINE long vanish(int depth, int signal)
{
	char frame[100] = { 0 };
	if (depth == 0)
		signal ? (void)raise(signal) : pthread_exit(NULL);
	return vanish(depth - 1, signal) + peek(frame, 0);
}

static void *sweep_and_vanish(void *unused)
{
	return (void *)vanish(40 * sweep(HIDE(33)), 0);
}

/* What only a program can do, and a check could take for a bug. */
static void reuse_stacks(void)
{
	static char thread_stack[256 << 10], signal_stack[64 << 10];
	sigaltstack(&(stack_t){ .ss_sp = signal_stack, .ss_size = sizeof signal_stack }, NULL);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = jump_out, .sa_flags = SA_ONSTACK }, NULL);
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, thread_stack, sizeof thread_stack);
	for (volatile int round = 0; round < 4; round++) {
		pthread_t thread;
		if (pthread_create(&thread, round % 2 ? &attributes : NULL, sweep_and_vanish, NULL))
			abort();
		pthread_join(thread, NULL);
		if (!sigsetjmp(escape, 1))
			vanish(40, SIGUSR1);
		sweep(HIDE(33));
	}
}

int main(int count, char **arguments)
{
	reuse_stacks();
	for (int index = 1; index < count; index++)
		printf("Ok(%ld)\n", flawed_run(strchr(arguments[index], ':') + 1));
}
#endif
