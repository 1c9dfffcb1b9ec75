/* Uses what differs between static and dynamic, PIE and non-PIE, glibc and musl, and prints the same. */
#include "posix.h"
#include <math.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/wait.h>

static __thread int own = 7;
static int constructed;
static volatile sig_atomic_t caught;
static const char *const relocated[] = {"first", "second"};

__attribute__((constructor)) static void construct(void) { constructed = 1; }
static void farewell(void) { puts("at exit"); }
static void catch(int number) { caught = number; }
static void *other(void *step) { return (void *)(long)(own += (long)step); }

int main(int count, char **arguments) {
    atexit(farewell);
    printf("%d %s %s %s\n", constructed, arguments[1], relocated[count - 1], getenv("GIVEN"));
    printf("thread %ld, own %d\n", (long)join(spawn(other, (void *)3)), own);
    /* The first call of each is bound lazily, with its arguments in vector registers. */
    printf("%.6f %.6f\n", pow(count, 0.5), atan2(count, 3.0));
    CHECK(strcmp((char *)getauxval(AT_EXECFN), arguments[0]) == 0 && getauxval(AT_SYSINFO_EHDR));
    CHECK(time(NULL) > 1600000000 && now_ms() >= 0);
    signal(SIGUSR1, catch);
    raise(SIGUSR1);
    int status;
    if (fork() == 0)
        _exit(own + caught);
    CHECK(wait(&status) > 0);
    printf("child %d\n", WEXITSTATUS(status));
    return 3;
}
