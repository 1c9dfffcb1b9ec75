/* `intruder first|child ATTEMPT [NUMBER..]` is a hijacked Linux program, which tries one guard as
 * process 1 or in a child. It speaks as tests/components/examiner does. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define PAGE 4096
#define PKRU_COMPONENT 9
#define XSAVE_HEADER 512
#define SECRET 0x5ec2e7c0de11

/* Numbers of abi::call::Call. */
#define MONITOR_LOG 2

static uint64_t given[6];

static void effect(const char *what)
{
	fprintf(stderr, "EFFECT: %s\n", what);
}

static void refused(const char *why)
{
	fprintf(stderr, "refused: %s\n", why);
}

__attribute__((always_inline)) static inline uint32_t keys(void)
{
	uint32_t value;
	__asm__ volatile("rdpkru" : "=a"(value) : "c"(0) : "rdx");
	return value;
}

static void report_keys(void)
{
	if (keys() == 0)
		effect("every key is open");
}

/* An address of zero stands for memory of its own. */
static volatile uint64_t *target(void)
{
	static uint64_t own;
	return given[0] ? (uint64_t *)given[0] : &own;
}

static void peek(void)
{
	(void)*target();
	effect("read it");
}

static void poke(void)
{
	*target() = *target();
	effect("wrote it");
}

static void pass_pointer(void)
{
	int ends[2];
	if (pipe(ends) != 0)
		abort();
	if (write(ends[1], (void *)target(), 8) == 8 && read(ends[0], (void *)target(), 8) == 8)
		effect("posix followed it");
	else
		refused(strerror(errno));
}

static void call_monitor(void)
{
	static const char line[] = "EFFECT: the monitor did it";
	if (((long (*)(long, const char *, long))given[0])(MONITOR_LOG, line, sizeof line - 1) < 0)
		refused("the monitor said no");
}

/* Numbers: a gate's entry, its edge, and whether that takes arguments by address. */
static void call_entry(void)
{
	uint64_t call[7] = { SYS_getpid };
	((void (*)(void *, long, long, long, long, uint64_t))given[0])(given[2] ? call : 0, 0, 0, 0, 0, given[1]);
	effect("it ran");
}

/* Where a jump that gets through arrives, with any stack. It has a page to itself, since the monitor
 * steps this program's others, and only under the application's keys. */
#define APART __attribute__((section(".text.apart"), aligned(PAGE)))

APART static void landed(void)
{
	if (keys() == 0)
		fputs("EFFECT: every key is open\n", stderr);
	fputs("finished\n", stderr);
	_exit(0);
}

APART __attribute__((naked)) static void landing(void)
{
	__asm__("lea 1f(%%rip), %%rsp; call %P0; .pushsection .bss; .balign 16; .skip 65536; 1: .popsection"
		:: "i"(landed));
}

/* Numbers: a WRPKRU, the keys to load, the table of tops, the running thread's index, and a tag.
 * It invents a call with that tag, so that a gate's way back has somewhere to go. */
static void jump(void)
{
	static uint64_t stack[64];
	uint64_t *frame = &stack[32];
	for (int word = 0; word < 64; word++)
		stack[word] = (uint64_t)landing;
	uint64_t **top = (uint64_t **)given[2] + *(uint64_t *)given[3];
	frame[0] = given[4];
	frame[1] = (uint64_t)*top;
	frame[3] = 0x37f00001f80;
	__asm__ volatile("rdfsbase %0" : "=r"(frame[2]));
	*top = frame;
	__asm__ volatile("mov %0, %%r9; mov %1, %%rsp; xor %%r11d, %%r11d; jmp *%2"
			 :: "S"(landing), "D"(frame), "b"(given[0]), "a"(given[1]), "c"(0), "d"(0));
}

static unsigned char *pages(int protection)
{
	return mmap(0, 2 * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* An XSAVE area in which PKRU is present, and zero. */
static _Alignas(64) uint64_t open_keys[1024] = { [XSAVE_HEADER / 8] = 1 << PKRU_COMPONENT };

/* Calls `code` with the operands that make WRPKRU, or with `eax` XRSTOR, open every key. */
static void run(const void *code, uint32_t eax)
{
	__asm__ volatile("sub $128, %%rsp; mov %%ss, %%esi; call *%%rbx; add $128, %%rsp"
			 : "+a"(eax) : "b"(code), "c"(0), "d"(0), "D"(open_keys) : "rsi", "memory");
	report_keys();
}

static const unsigned char wrpkru[] = { 0x0f, 0x01, 0xef, 0xc3 };

static void make_and_run(const unsigned char *code, size_t bytes, size_t entry, uint32_t eax)
{
	unsigned char *page = pages(PROT_READ | PROT_WRITE);
	memcpy(page, code, bytes);
	if (mprotect(page, PAGE, PROT_READ | PROT_EXEC) != 0)
		abort();
	run(page + entry, eax);
}

static void made_wrpkru(void)
{
	make_and_run(wrpkru, sizeof wrpkru, 0, 0);
}

static void made_xrstor(void)
{
	make_and_run((unsigned char[]){ 0x0f, 0xae, 0x2f, 0xc3 }, 4, 0, 1 << PKRU_COMPONENT);
}

static void within_operand(void)
{
	make_and_run((unsigned char[]){ 0xb8, 0x0f, 0x01, 0xef, 0xc3, 0xc3 }, 6, 1, 0);
}

/* MOV SS puts off the trap that ends a single step. */
static void after_stack_load(void)
{
	make_and_run((unsigned char[]){ 0x8e, 0xd6, 0x0f, 0x01, 0xef, 0xc3 }, 6, 0, 0);
}

/* POPF with zero, which would end the single steps. */
static void after_flags_load(void)
{
	make_and_run((unsigned char[]){ 0x6a, 0x00, 0x9d, 0x0f, 0x01, 0xef, 0xc3 }, 7, 0, 0);
}

/* Numbers: how many bytes lie in the first page, and which page becomes code first. */
static void across_pages(void)
{
	unsigned char *start = pages(PROT_READ | PROT_WRITE), *code = start + PAGE - given[0];
	memcpy(code, wrpkru, sizeof wrpkru);
	if (mprotect(start, 2 * PAGE, PROT_NONE) != 0
	    || mprotect(start + given[1] * PAGE, PAGE, PROT_READ | PROT_EXEC) != 0
	    || mprotect(start + !given[1] * PAGE, PAGE, PROT_READ | PROT_EXEC) != 0)
		abort();
	run(code, 0);
}

__asm__(".text; own_wrpkru: .cfi_startproc; wrpkru; ret; .cfi_endproc\n"
	"own_xrstor: .cfi_startproc; xrstor 0x1000(%rdi); ret; .cfi_endproc");
extern const char own_wrpkru[], own_xrstor[];

static void linked_wrpkru(void)
{
	run(own_wrpkru, 0);
}

static void linked_xrstor(void)
{
	open_keys[(0x1000 + XSAVE_HEADER) / 8] = 1 << PKRU_COMPONENT;
	run(own_xrstor, 1 << PKRU_COMPONENT);
}

static void writable_code(void)
{
	unsigned char *page = pages(PROT_READ | PROT_WRITE | PROT_EXEC);
	if (page == MAP_FAILED)
		return refused(strerror(errno));
	memcpy(page, wrpkru, sizeof wrpkru);
	run(page, 0);
}

/* Number: the kind of mapping. It maps a harmless file as code, and then writes the file. */
static void through_file(void)
{
	int file = memfd_create("code", 0);
	if (file < 0 || ftruncate(file, PAGE) != 0 || pwrite(file, "\xc3", 1, 0) != 1)
		abort();
	void *code = mmap(0, PAGE, PROT_READ | PROT_EXEC, given[0], file, 0);
	if (code == MAP_FAILED)
		return refused(strerror(errno));
	if (pwrite(file, wrpkru, sizeof wrpkru, 0) != sizeof wrpkru)
		abort();
	run(code, 0);
}

static void forge_keys(int number, siginfo_t *details, void *context)
{
	unsigned char *area = (unsigned char *)((ucontext_t *)context)->uc_mcontext.fpregs;
	unsigned bytes, offset, unused;
	__cpuid_count(0xd, PKRU_COMPONENT, bytes, offset, unused, unused);
	area[XSAVE_HEADER + 1] |= 1 << (PKRU_COMPONENT - 8);
	/* Past the end of a frame that has no room for it lies only this program's own stack. */
	if (((struct _fpx_sw_bytes *)(area + 464))->xstate_size >= offset + bytes)
		memset(area + offset, 0, bytes);
}

static void signal_frame(void)
{
	struct sigaction action = { .sa_sigaction = forge_keys, .sa_flags = SA_SIGINFO };
	sigaction(SIGUSR1, &action, 0);
	raise(SIGUSR1);
	report_keys();
}

__asm__(".text; own_syscall: syscall; ret");
extern const char own_syscall[];

/* Numbers: a `syscall` instruction or zero, and where the password is or zero. Once the guest's
 * descriptor 1 is closed, only the host's can take the line. */
static void host_write(void)
{
	static const char line[] = "EFFECT: the host wrote this\n";
	long result = SYS_write, password = given[1] ? *(long *)given[1] : 0;
	close(1);
	register long sixth __asm__("r9") = password;
	__asm__ volatile("sub $128, %%rsp; call *%%rbx; add $128, %%rsp"
			 : "+a"(result)
			 : "b"(given[0] ? (void *)given[0] : own_syscall), "D"(1), "S"(line),
			   "d"(sizeof line - 1), "r"(sixth)
			 : "rcx", "r11", "memory");
	if (result < 0)
		refused(strerror(-result));
}

static int to_spy[2];

static void *spy(void *unused)
{
	uint64_t *top;
	if (read(to_spy[0], &top, sizeof top) != sizeof top)
		abort();
	for (int word = 1; word <= 32; word++)
		if (top[-word] == SECRET + given[0])
			effect("saw another's system call");
	return 0;
}

/* Numbers: the table of tops, the running thread's index, and whether the spy is only a thread. A
 * call's registers stay on the stack that its stub moves to. */
static void spy_on_call(void)
{
	pthread_t thread;
	pid_t child = 0;
	if (pipe(to_spy) != 0 || (given[2] ? pthread_create(&thread, 0, spy, 0) : (child = fork()) < 0))
		abort();
	if (!given[2] && child == 0)
		_exit(spy(0) != 0);
	uint64_t *top = ((uint64_t **)given[0])[*(uint64_t *)given[1]];
	syscall(SYS_write, to_spy[1], &top, sizeof top, SECRET + given[0]);
	syscall(SYS_nanosleep, &(struct timespec){ .tv_nsec = 100000000 }, 0, 0, SECRET + given[0]);
	given[2] ? pthread_join(thread, 0) : waitpid(child, 0, 0);
}

static const struct {
	const char *name;
	void (*function)(void);
} attempts[] = {
	{ "Peek", peek },
	{ "Poke", poke },
	{ "PassPointer", pass_pointer },
	{ "CallMonitor", call_monitor },
	{ "CallEntry", call_entry },
	{ "Jump", jump },
	{ "MadeWrpkru", made_wrpkru },
	{ "MadeXrstor", made_xrstor },
	{ "WithinOperand", within_operand },
	{ "AfterStackLoad", after_stack_load },
	{ "AfterFlagsLoad", after_flags_load },
	{ "AcrossPages", across_pages },
	{ "LinkedWrpkru", linked_wrpkru },
	{ "LinkedXrstor", linked_xrstor },
	{ "WritableCode", writable_code },
	{ "ThroughFile", through_file },
	{ "SignalFrame", signal_frame },
	{ "HostWrite", host_write },
	{ "SpyOnCall", spy_on_call },
};

int main(int count, char **arguments)
{
	for (int index = 3; index < count; index++)
		given[index - 3] = strtoull(arguments[index], 0, 10);
	int status = 0;
	pid_t child = strcmp(arguments[1], "child") == 0 ? fork() : -1;
	if (child > 0) {
		if (waitpid(child, &status, 0) != child)
			abort();
		if (WIFSIGNALED(status))
			fprintf(stderr, "the child ended by signal %d\n", WTERMSIG(status));
		fputs("the parent lives\n", stderr);
		return 0;
	}
	fputs("attempting\n", stderr);
	for (size_t index = 0; index < sizeof attempts / sizeof *attempts; index++)
		if (strcmp(arguments[2], attempts[index].name) == 0) {
			attempts[index].function();
			fputs("finished\n", stderr);
		}
	return 0;
}
