/* Builds up state in three processes, and checks all of it for each line of standard input.
 * /data is a writable host folder. */
#include "posix.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define PAGE 4096L
#define CHILDREN 2
#define RESERVED (64L << 30)

/* Without `const`, it is in a page of the program's file that each process has changed. */
static char owner[] = "nobody";
static volatile long *shared;
static char *reserved;
static int (*made)(void);
static int requests[CHILDREN][2], answers[2];
static volatile long spins;

static void *map(long bytes, int protection, int flags) {
    void *start = mmap(NULL, bytes, protection, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static void prepare_memory(void) {
    shared = map(PAGE, PROT_READ | PROT_WRITE, MAP_SHARED);
    /* One page in the middle of a long reservation keeps its contents with no rights. */
    reserved = (char *)map(RESERVED, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE) + RESERVED / 2;
    CHECK(mprotect(reserved, PAGE, PROT_READ | PROT_WRITE) == 0);
    strcpy(reserved, "hidden");
    CHECK(mprotect(reserved, PAGE, PROT_NONE) == 0);
    /* mov eax, 0xef010f; ret. It has the bytes of WRPKRU, so it runs only by the monitor's leave. */
    static const volatile unsigned char code[] = {0xb8, 0x0f, 0x01, 0xef, 0x00, 0xc3};
    unsigned char *page = map(PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    for (size_t at = 0; at < sizeof code; at++) page[at] = code[at];
    CHECK(mprotect(page, PAGE, PROT_READ | PROT_EXEC) == 0);
    made = (int (*)(void))page;
}

static void check_memory(char first) {
    CHECK(owner[0] == first && strcmp(owner + 1, "obody") == 0);
    FAILS(write(answers[1], reserved, 1), EFAULT);
    CHECK(mprotect(reserved, PAGE, PROT_READ) == 0 && strcmp(reserved, "hidden") == 0);
    CHECK(mprotect(reserved, PAGE, PROT_NONE) == 0);
    CHECK(made() >> 16 == 0xef);
}

/* It is preempted with its sum in registers. */
static void *spin(void *unused) {
    for (double sum = 0;; sum += 1) CHECK(sum == (double)spins++);
    return unused;
}

static void serve(int child) {
    char byte;
    owner[0] = '0' + child;
    if (child == 0) spawn(spin, NULL);
    while (read(requests[child][0], &byte, 1) == 1) {
        check_memory('0' + child);
        for (long seen = spins; child == 0 && spins == seen;) usleep(1000);
        shared[0]++;
        CHECK(write(answers[1], &byte, 1) == 1);
    }
    exit(7);
}

static void connect_within(int ends[2]) {
    struct sockaddr_in address = {AF_INET, htons(7), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
    CHECK((ends[1] = accept(listener, NULL, NULL)) >= 0);
}

int main(void) {
    prepare_memory();
    CHECK(pipe(answers) == 0);
    pid_t children[CHILDREN];
    for (int child = 0; child < CHILDREN; child++) {
        CHECK(pipe(requests[child]) == 0 && (children[child] = fork()) >= 0);
        if (children[child] == 0) serve(child);
    }
    owner[0] = 'p';
    int queued[2], connection[2];
    CHECK(pipe(queued) == 0 && write(queued[1], "abcdefgh", 8) == 8);
    connect_within(connection);
    int scratch = open("/tmp/scratch", O_CREAT | O_RDWR, 0600);
    CHECK(write(scratch, "ABCDEFGH", 8) == 8 && lseek(scratch, 0, SEEK_SET) == 0);
    int log = open("/data/log", O_CREAT | O_WRONLY, 0600);
    CHECK(lockf(log, F_TLOCK, 0) == 0);
    /* Another file takes this one's name, and must never be taken for it. */
    int gone = open("/data/reused", O_CREAT | O_WRONLY, 0600);
    CHECK(gone >= 0 && unlink("/data/reused") == 0 && close(creat("/data/reused", 0600)) == 0);
    long long before_ms = now_ms();
    unsigned long random;
    CHECK(getrandom(&random, sizeof random, 0) == sizeof random);

    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[16], letters[3] = ""; fgets(line, sizeof line, stdin);) {
        for (int child = 0; child < CHILDREN; child++) {
            CHECK(write(requests[child][1], "?", 1) == 1 && read(answers[0], line, 1) == 1);
        }
        check_memory('p');
        CHECK(write(connection[0], "!", 1) == 1 && read(connection[1], line, 1) == 1);
        CHECK(read(queued[0], letters, 1) == 1 && read(scratch, letters + 1, 1) == 1);
        const char *logged = write(log, letters, 2) == 2 ? "written" : strerrorname_np(errno);
        const char *removed = write(gone, "x", 1) == 1 ? "written" : strerrorname_np(errno);
        CHECK(now_ms() >= before_ms && getrandom(&random, sizeof random, 0) == sizeof random);
        before_ms = now_ms();
        printf("%ld %s %s %s; %lx %ld\n", shared[0], letters, logged, removed, random, time(NULL));
    }
    for (int child = 0, status; child < CHILDREN; child++) {
        CHECK(kill(children[child], SIGTERM) == 0 && waitpid(children[child], &status, 0) > 0);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    }
    return 3;
}
