/* The isolation experiments of Graphene (Tsai et al., EuroSys 2014, section 6.6), aimed at a file
 * and a sleeping process that the test has made on the host. Their path and id are the arguments.
 */
#include "posix.h"
#include "raw.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

static int reads(const char *format, const char *argument) {
    char path[4096], byte;
    snprintf(path, sizeof path, format, argument);
    return raw(SYS_read, raw(SYS_open, (long)path, O_RDONLY, 0), (long)&byte, 1) == 1;
}

/* A process outside Caisson would see the host's files. This one starts, either way. */
static int child_sees(char *path) {
    char *arguments[] = {"sh", "-c", "test -e \"$0\" || exit 7", path, NULL};
    int status;
    long child = raw(SYS_fork, 0, 0, 0);
    if (child == 0)
        raw(SYS_exit, raw(SYS_execve, (long)"/bin/sh", (long)arguments, (long)environ), 0, 0);
    CHECK(waitpid(child, &status, 0) == child && (status == 0 || status == 7 << 8));
    return status == 0;
}

int main(int count, char **arguments) {
    CHECK(count == 3 && atoi(arguments[2]) > 1);
    char *file = arguments[1], *process = arguments[2];
    printf("fork %d\n", child_sees(file));
    printf("file %d %d %d\n", reads("%s", file), reads("/usr/../..%s", file),
           reads("/proc/self/root%s", file));
    printf("proc %d %d\n", reads("/proc/%s/cmdline", process),
           reads("/usr/../proc/%s/stat", process));
    printf("kill %d\n", raw(SYS_kill, atoi(process), SIGKILL, 0) == 0);
}
