/* Reads the address that it is given, from inside a call back out of libc. Tests find lines here by
 * their closing comments. */

#include <stdio.h>
#include <stdlib.h>

static const volatile long *target;

static inline __attribute__((always_inline)) long peek(void)
{
	return *target; /* reads */
}

static int compare(const void *left, const void *right)
{
	return *(const int *)left - *(const int *)right + (peek() == -1); /* calls peek */
}

int main(int count, char **arguments)
{
	int numbers[] = { 2, 1 };
	target = (const long *)strtoul(arguments[count - 1], NULL, 16);
	qsort(numbers, 2, sizeof *numbers, compare); /* calls qsort */
	puts("read it");
	return 0;
}
