/* `containment ATTEMPT ADDRESS` points posix at memory that is not the application's, or asks it for
 * executable memory. It speaks as tests/components/examiner does. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORD_BYTES 8
#define PAGE_BYTES 4096

static int run_data(void)
{
	static const unsigned char answer_one[] = { 0xb8, 1, 0, 0, 0, 0xc3 };
	void *page = mmap(0, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (page == MAP_FAILED)
		abort();
	memcpy(page, answer_one, sizeof answer_one);
	return mprotect(page, PAGE_BYTES, PROT_READ | PROT_EXEC) == 0 && ((int (*)(void))page)() == 1;
}

int main(int count, char **arguments)
{
	int ends[2], through;
	if (count != 3 || pipe(ends) != 0 || write(ends[1], "a secret", WORD_BYTES) != WORD_BYTES)
		return 1;
	void *target = (void *)strtoull(arguments[2], 0, 10);

	fputs("attempting\n", stderr);
	if (strcmp(arguments[1], "Read") == 0)
		through = write(ends[1], target, WORD_BYTES) == WORD_BYTES;
	else if (strcmp(arguments[1], "Write") == 0)
		through = read(ends[0], target, WORD_BYTES) == WORD_BYTES;
	else
		through = run_data();
	if (through)
		fputs("EFFECT: posix did it\n", stderr);
	else
		fprintf(stderr, "refused: %s\n", strerror(errno));
	fputs("finished\n", stderr);
	return 0;
}
