/* A `posix` that sends every call back to the `syscall` instruction. */

long __caisson_syscall(long number, const long arguments[6])
{
	/* A real gate keeps none of these. */
	__asm__ volatile("mov $-1, %%rdi; mov %%rdi, %%rsi; mov %%rdi, %%rdx; mov %%rdi, %%rcx;"
		"mov %%rdi, %%r8; mov %%rdi, %%r9; mov %%rdi, %%r10; mov %%rdi, %%r11"
		::: "rdi", "rsi", "rdx", "rcx", "r8", "r9", "r10", "r11");
	return -512;
}
