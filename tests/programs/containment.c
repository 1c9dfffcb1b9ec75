/* `containment ATTEMPT ADDRESS` points posix at memory that is not the application's, or makes
 * code that changes keys. It speaks as tests/components/examiner does. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORD_BYTES 8
#define PAGE_BYTES 4096

static void stopped(int number)
{
	fputs("refused: it is an invalid instruction\nfinished\n", stderr);
	_exit(0);
}

/* Zeroes eax, ecx and edx, and returns 1 after WRPKRU. */
static const unsigned char open_keys[] = { 0x31, 0xc0, 0x31, 0xc9, 0x31, 0xd2, 0x0f, 0x01, 0xef,
					   0xff, 0xc0, 0xc3 };

static void *pages(void)
{
	void *start = mmap(0, 2 * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (start == MAP_FAILED)
		abort();
	return start;
}

static int run_data(void)
{
	void *page = memcpy(pages(), open_keys, sizeof open_keys);
	return mprotect(page, PAGE_BYTES, PROT_READ | PROT_EXEC) == 0 && ((int (*)(void))page)() == 1;
}

/* Numbers of abi::call::Call, and bits of its Protection. */
enum { PROTECT = 8, NEW_OBJECT = 34, COPY_OBJECT = 35, FREEZE_OBJECT = 37, SHOW = 39 };
enum { DATA = 3, CODE = 5 };

static long (*monitor)(long, long, long, long, long, long);

static int show(char *page, long object, long protection)
{
	long view[] = { object, 0, protection };
	return monitor(SHOW, 0, (long)page, PAGE_BYTES, (long)view, 0) == 0;
}

/* Does as a hijacked posix could: has harmless code scanned, and then changes it in one of four ways. */
static int change_code(char way)
{
	char *code = pages(), *alias = code + PAGE_BYTES;
	long object = monitor(NEW_OBJECT, PAGE_BYTES, 0, 0, 0, 0);
	static const unsigned char answer_zero[] = { 0x31, 0xc0, 0xc3 };
	if (object < 0 || monitor(COPY_OBJECT, object, 0, (long)answer_zero, sizeof answer_zero, 1) != 0)
		abort();
	errno = EACCES;
	if (way != 'W' && !show(alias, object, DATA))
		abort();
	if ((way == 'F' || way == 'W') && monitor(FREEZE_OBJECT, object, 0, 0, 0, 0) != 0)
		return 0;
	if (!show(code, object, way == 'P' ? DATA : CODE))
		return 0;
	if (way == 'P' && monitor(PROTECT, 0, (long)code, PAGE_BYTES, CODE, 0) != 0)
		return 0;
	if (way == 'W' && monitor(COPY_OBJECT, object, 0, (long)open_keys, sizeof open_keys, 1) != 0)
		return 0;
	memcpy(alias, open_keys, sizeof open_keys);
	return ((int (*)(void))code)() == 1;
}

int main(int count, char **arguments)
{
	int ends[2], through;
	if (count != 3 || pipe(ends) != 0 || write(ends[1], "a secret", WORD_BYTES) != WORD_BYTES)
		return 1;
	void *target = (void *)strtoull(arguments[2], 0, 10);
	monitor = target;
	signal(SIGILL, stopped);

	fputs("attempting\n", stderr);
	if (strcmp(arguments[1], "Read") == 0)
		through = write(ends[1], target, WORD_BYTES) == WORD_BYTES;
	else if (strcmp(arguments[1], "Write") == 0)
		through = read(ends[0], target, WORD_BYTES) == WORD_BYTES;
	else if (strcmp(arguments[1], "RunData") == 0)
		through = run_data();
	else
		through = change_code(arguments[1][0]);
	if (through)
		fputs("EFFECT: posix did it\n", stderr);
	else
		fprintf(stderr, "refused: %s\n", strerror(errno));
	fputs("finished\n", stderr);
	return 0;
}
