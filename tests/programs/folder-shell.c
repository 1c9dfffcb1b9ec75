/* Does the file operation on each line of its input. It answers `=TEXT`, or `!ERRNO`. */
#include "posix.h"
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

static char answer[4096];
/* The file of the last `open`. */
static int held = -1;

static int done(int file, long result) {
    int error = errno;
    close(file);
    errno = error;
    return result < 0 ? -1 : 0;
}

static int get(const char *path) {
    int file = open(path, O_RDONLY);
    return file < 0 ? -1 : done(file, read(file, answer, sizeof answer - 1));
}

static int put(const char *path, int flags, int mode, const char *text) {
    int file = open(path, flags, mode);
    return file < 0 ? -1 : done(file, *text ? write(file, text, strlen(text)) : 0);
}

static int flush(const char *path, int (*how)(int)) {
    int file = open(path, O_RDONLY);
    return file < 0 ? -1 : done(file, how(file));
}

static int list(const char *path) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++)
        strcat(strcat(answer, i ? " " : ""), entries[i]->d_name);
    return count < 0 ? -1 : 0;
}

static int size(int result, const struct stat *status) {
    return result < 0 ? -1 : sprintf(answer, "%lld", (long long)status->st_size);
}

/* Writes until that fails, and checks that the file has just what was reported as written. */
static int fill(const char *path, int flags) {
    static char block[300000];
    int file = open(path, O_WRONLY | O_CREAT | flags, 0644);
    off_t total = 0;
    for (ssize_t written; (written = write(file, block, sizeof block)) >= 0;)
        total += written;
    int error = errno;
    CHECK(total > 0 && lseek(file, 0, SEEK_END) == total && close(file) == 0);
    errno = error;
    return -1;
}

/* Reads a file many times, and answers with each first byte that it saw. */
static int sample(const char *path, int times) {
    char seen[256] = "";
    for (; times > 0; times--)
        if (get(path) == 0 && !strchr(seen, answer[0]))
            strncat(seen, answer, 1);
    strcpy(answer, seen);
    return 0;
}

static int perform(const char *verb, const char *a, const char *b) {
    struct stat status;
    struct flock lock = {.l_type = F_WRLCK, .l_start = 10, .l_len = 5};
#define ON(word, action)                                                                           \
    if (!strcmp(verb, word))                                                                       \
    return action
    ON("read", get(a));
    ON("write", put(a, O_WRONLY | O_CREAT | O_TRUNC, 0644, b));
    ON("append", put(a, O_WRONLY | O_APPEND, 0, b));
    ON("empty", put(a, O_RDONLY | O_TRUNC, 0, ""));
    ON("create", put(a, O_WRONLY | O_CREAT, strtol(b, NULL, 8), ""));
    ON("truncate", truncate(a, 1));
    ON("chmod", chmod(a, strtol(b, NULL, 8)));
    ON("chown", chown(a, -1, -1));
    ON("touch", utimensat(AT_FDCWD, a, (struct timespec[]){{1, 0}, {1, 0}}, 0));
    ON("mkdir", mkdir(a, 0755));
    ON("mknod", mknod(a, S_IFCHR | 0666, 0x103));
    ON("rmdir", rmdir(a));
    ON("unlink", unlink(a));
    ON("rename", rename(a, b));
    ON("link", linkat(AT_FDCWD, a, AT_FDCWD, b, AT_SYMLINK_FOLLOW));
    ON("symlink", symlink(a, b));
    ON("chdir", chdir(a));
    ON("list", list(a));
    ON("size", size(stat(a, &status), &status));
    ON("fsync", flush(a, fsync));
    ON("fdatasync", flush(a, fdatasync));
    ON("fill", fill(a, *b ? O_APPEND : 0));
    ON("sample", sample(a, atoi(b)));
    ON("open", held = open(a, O_RDWR | O_APPEND));
    ON("log", write(held, a, strlen(a)));
    ON("held", pread(held, answer, sizeof answer - 1, 0));
    ON("held-size", size(fstat(held, &status), &status));
    ON("held-truncate", ftruncate(held, 1));
    ON("lock", fcntl(held, F_SETLK, &lock));
    ON("locked", fcntl(held, F_GETLK, &lock) ?: sprintf(answer, "%d", lock.l_type != F_UNLCK));
    ON("flock", flock(held, LOCK_EX | LOCK_NB));
    ON("close", close(held));
    CHECK(!"a known verb");
}

int main(void) {
    static char line[8192];
    while (fgets(line, sizeof line, stdin)) {
        char *verb = strtok(line, "\t\n"), *a = strtok(NULL, "\t\n"), *b = strtok(NULL, "\t\n");
        memset(answer, 0, sizeof answer);
        if (perform(verb, a ?: "", b ?: "") < 0)
            printf("!%d\n", errno);
        else
            printf("=%s\n", answer);
        fflush(stdout);
    }
}
