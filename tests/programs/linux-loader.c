/* Loading: ELF files that this makes by hand, scripts that it interprets itself, and its own start. */
#include "children.h"
#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <stddef.h>
#include <sys/auxv.h>

enum { PAGE = 4096, MIB = 1 << 20 };

static char self[200];

struct tiny {
    Elf64_Ehdr file;
    Elf64_Phdr code, data, interpreter;
    char interpreter_path[16];
    unsigned char text[32], status, junk;
};

/* It exits with the sum of `status` and the byte after it, where the file has junk and memory has
 * zeros, and adds to the second page of those zeros. */
static struct tiny tiny(int type, unsigned char status) {
    Elf64_Addr base = type == ET_EXEC ? 0x400000 : 0;
    size_t data = offsetof(struct tiny, status);
    unsigned distance = PAGE + sizeof((struct tiny *)0)->text - 7;
    return (struct tiny){
        .file = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                 .e_type = type, .e_machine = EM_X86_64, .e_version = EV_CURRENT,
                 .e_entry = base + offsetof(struct tiny, text), .e_phoff = sizeof(Elf64_Ehdr),
                 .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 2},
        .code = {PT_LOAD, PF_R | PF_X, 0, base, 0, data, data, PAGE},
        .data = {PT_LOAD, PF_R | PF_W, data, base + PAGE + data, 0, 1, 2 * PAGE, PAGE},
        .interpreter = {PT_INTERP, PF_R, offsetof(struct tiny, interpreter_path), 0, 0, 16, 16, 1},
        .interpreter_path = "interpreter",
        .text = {0x48, 0x8d, 0x35, distance, distance >> 8, 0, 0, /* lea rsi, status */
                 0x8a, 0x06, 0x02, 0x46, 0x01,                    /* mov al, [rsi]; add al, [rsi+1] */
                 0x00, 0x86, 0x00, 0x10, 0, 0,                    /* add [rsi+PAGE], al */
                 0x8b, 0xbe, 0x00, 0x10, 0, 0,                    /* mov edi, [rsi+PAGE] */
                 0x6a, SYS_exit, 0x58, 0x0f, 0x05},               /* push; pop rax; syscall */
        .status = status, .junk = 100};
}

static void store(const char *path, const void *data, size_t bytes) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0700);
    CHECK(file >= 0 && write(file, data, bytes) == (ssize_t)bytes && close(file) == 0);
}

#define STORE(path, program) store(path, (struct tiny[]){program}, sizeof(struct tiny))

static void script(const char *path, const char *format, const char *interpreter) {
    char text[512];
    store(path, text, sprintf(text, format, interpreter));
}

static int become(char *path) { return execl(path, "zero", "last", NULL); }

static void programs_load_at_their_own_address_or_at_any(void) {
    for (int status = 1; status < 5; status++) {
        STORE("program", tiny(status % 2 ? ET_EXEC : ET_DYN, status));
        EXITS(CHILD(become("program")), status);
    }
    struct tiny program = tiny(ET_EXEC, 5);
    program.file.e_phnum = 3;
    STORE("program", program);
    FAILS(become("program"), ENOENT);
    STORE("interpreter", tiny(ET_DYN, 6));
    EXITS(CHILD(become("program")), 6);
    store("interpreter", (char[256]){0}, 256);
    FAILS(become("program"), ELIBBAD);
}

static void a_file_with_no_name_is_a_program(void) {
    int file = memfd_create("program", 0);
    CHECK(write(file, (struct tiny[]){tiny(ET_DYN, 7)}, sizeof(struct tiny)) > 0);
    EXITS(CHILD(fexecve(file, (char *[]){"zero", NULL}, environ)), 7);
    EXITS(CHILD(execl("/proc/self/exe", "zero", "show", NULL); _exit(1)), 0);
}

static void what_is_no_program_is_refused(void) {
    struct tiny good = tiny(ET_DYN, 0), bad[] = {good, good, good, good, good, good};
    bad[0].file.e_ident[1] = 'e', bad[1].file.e_machine = EM_S390, bad[2].file.e_type = ET_REL;
    bad[3].file.e_phentsize = 1, bad[4].file.e_phnum = 0;
    bad[5].file.e_phnum = 3, memset(bad[5].interpreter_path, 'x', 16);
    for (int i = 0; i < 6; i++) {
        STORE("program", bad[i]);
        FAILS(become("program"), ENOEXEC);
    }
    store("program", "", 0);
    FAILS(become("program"), ENOEXEC);
    FAILS(become("."), EACCES);
    FAILS(become("/dev/null"), EACCES);
    FAILS(become("program/"), ENOTDIR);
    CHECK(close(creat("plain", 0600)) == 0);
    FAILS(become("plain"), EACCES);
}

static void a_script_is_given_to_its_interpreter(void) {
    script("1", "#! \t%s  show  this \t\nnot this", self);
    EXITS(CHILD(become("./1"); _exit(1)), 0);
    for (char name[] = "2", before[] = "1"; *name <= '6'; ++*name, ++*before) script(name, "#!%s", before);
    EXITS(CHILD(become("5"); _exit(1)), 0);
    FAILS(become("6"), ELOOP);
    script("1", "#!%s\r\n", self);
    FAILS(become("1"), ENOENT);
    script("1", "#! \n%s", self);
    FAILS(become("1"), ENOEXEC);
    script("1", "#!%s\n", memset((char[300]){0}, 'x', 299));
    FAILS(become("1"), ENOEXEC);
}

static void limit_stack(rlim_t bytes) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_STACK, &limit) == 0);
    limit.rlim_cur = bytes;
    CHECK(setrlimit(RLIMIT_STACK, &limit) == 0);
}

static void arguments_may_take_a_quarter_of_the_stack(void) {
    enum { LONGEST = 32 * PAGE - 1 };
    char *word = memset(calloc(LONGEST + 2, 1), 'x', LONGEST + 1), *words[18] = {word};
    STORE("program", tiny(ET_DYN, 8));
    limit_stack(8 * MIB);
    FAILS(execve("program", words, NULL), E2BIG);
    word[LONGEST] = 0;
    for (int i = 0; i < 16; i++) words[i] = word;
    FAILS(execve("program", words, NULL), E2BIG);
    EXITS(CHILD(execve("program", words + 1, NULL)), 8);
    limit_stack(16 * MIB);
    EXITS(CHILD(execve("program", words, NULL)), 8);
}

static int descend(int mebibytes) {
    volatile char frame[MIB];
    frame[0] = 0;
    return mebibytes == 1 ? 0 : descend(mebibytes - 1) + frame[0];
}

static void the_stack_is_as_large_as_its_limit(void) {
    limit_stack(8 * MIB);
    DIES(CHILD(execl(self, "zero", "descend", NULL)), SIGSEGV);
    EXITS(CHILD(execl(self, "zero", "raise and descend", NULL); _exit(1)), 0);
    limit_stack(64 * MIB);
    EXITS(CHILD(execl(self, "zero", "descend", NULL); _exit(1)), 0);
}

static void the_auxiliary_vector_describes_the_program(void) {
    extern const Elf64_Ehdr __ehdr_start;
    extern const char _start[];
    CHECK(getauxval(AT_ENTRY) == (uintptr_t)_start && getauxval(AT_PHNUM) == __ehdr_start.e_phnum);
    CHECK(getauxval(AT_PHDR) == (uintptr_t)&__ehdr_start + __ehdr_start.e_phoff);
    CHECK(!memcmp((void *)getauxval(AT_BASE), ELFMAG, SELFMAG));
    CHECK(!memcmp((void *)getauxval(AT_SYSINFO_EHDR), ELFMAG, SELFMAG));
    CHECK(!strcmp((char *)getauxval(AT_PLATFORM), "x86_64") && getauxval(AT_PAGESZ) == PAGE);
    CHECK(getauxval(AT_EUID) == geteuid() && getauxval(AT_SECURE) == 0);
    CHECK(memcmp((void *)getauxval(AT_RANDOM), (char[16]){0}, 16));
    char *heap = sbrk(MIB);
    CHECK(heap != (void *)-1 && heap[MIB - 1]++ == 0 && sbrk(-MIB) == heap + MIB);
}

static void a_library_comes_and_goes(void) {
    for (int round = 0; round < 3; round++) {
        void *library = dlopen("libm.so.6", RTLD_LAZY);
        CHECK(library && ((double (*)(double))dlsym(library, "cbrt"))(8) == 2);
        CHECK(dlclose(library) == 0);
    }
}

static int play(int count, char **words) {
    if (strstr(words[1], "raise")) limit_stack(64 * MIB);
    if (strstr(words[1], "descend")) return descend(20);
    char name[16];
    CHECK(prctl(PR_GET_NAME, name) == 0);
    printf("%s, as %s:", (char *)getauxval(AT_EXECFN), name);
    for (int i = 1; i < count; i++) printf(" [%s]", words[i]);
    return puts("") < 0;
}

int main(int count, char **words) {
    if (count > 1) return play(count, words);
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    RUN_APART(programs_load_at_their_own_address_or_at_any);
    RUN_APART(what_is_no_program_is_refused);
    RUN_APART(a_script_is_given_to_its_interpreter);
    RUN_APART(arguments_may_take_a_quarter_of_the_stack);
    RUN_APART(the_stack_is_as_large_as_its_limit);
    RUN_APART(the_auxiliary_vector_describes_the_program);
    RUN_APART(a_library_comes_and_goes);
    RUN_APART(a_file_with_no_name_is_a_program);
}
