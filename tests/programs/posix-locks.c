/* Record locks, open file description locks and flock. */
#include "posix.h"
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/mman.h>

static int opened(int access) {
    int file = open("locked", access | O_CREAT, 0600);
    CHECK(file >= 0);
    return file;
}

static int set(int file, int command, short type, off_t start, off_t bytes) {
    struct flock lock = {.l_type = type, .l_start = start, .l_len = bytes};
    return fcntl(file, command, &lock);
}

/* What keeps this open file from writing a byte. Unlike F_GETLK, it sees the process's locks. */
static struct flock at(int file, off_t byte) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    CHECK(fcntl(file, F_OFD_GETLK, &lock) == 0);
    return lock;
}

static int is(struct flock lock, short type, off_t start, off_t bytes) {
    return lock.l_type == type && lock.l_start == start && lock.l_len == bytes;
}

static void ranges_split_and_merge(void) {
    int file = opened(O_RDWR), witness = opened(O_RDWR);
    CHECK(!set(file, F_SETLK, F_WRLCK, 10, 10) && !set(file, F_SETLK, F_WRLCK, 20, 10));
    CHECK(is(at(witness, 15), F_WRLCK, 10, 20) && at(witness, 15).l_pid == getpid());
    CHECK(!set(file, F_SETLK, F_RDLCK, 14, 2) && !set(file, F_SETLK, F_UNLCK, 25, -5));
    CHECK(is(at(witness, 10), F_WRLCK, 10, 4) && is(at(witness, 15), F_RDLCK, 14, 2));
    CHECK(is(at(witness, 19), F_WRLCK, 16, 4) && is(at(witness, 25), F_WRLCK, 25, 5));
    CHECK(at(witness, 20).l_type == F_UNLCK && at(witness, 30).l_type == F_UNLCK);
    CHECK(set(witness, F_OFD_SETLK, F_RDLCK, 14, 2) == 0);
    FAILS(set(witness, F_OFD_SETLK, F_RDLCK, 13, 2), EAGAIN);
    FAILS(set(file, F_SETLK, F_WRLCK, 15, 1), EAGAIN);
    struct flock lock = {.l_type = F_WRLCK};
    CHECK(!fcntl(file, F_GETLK, &lock) && is(lock, F_RDLCK, 14, 2) && lock.l_pid == -1);

    CHECK(ftruncate(file, 100) == 0 && lseek(file, 50, SEEK_SET) == 50);
    lock = (struct flock){.l_type = F_RDLCK, .l_whence = SEEK_CUR, .l_start = -1, .l_len = 2};
    CHECK(!fcntl(file, F_SETLK, &lock) && is(at(witness, 50), F_RDLCK, 49, 2));
    lock = (struct flock){.l_type = F_RDLCK, .l_whence = SEEK_END};
    CHECK(!fcntl(file, F_SETLK, &lock) && is(at(witness, LLONG_MAX), F_RDLCK, 100, 0));
    CHECK(!close(file) && !close(witness));
}

static void bad_requests_are_refused(void) {
    int reader = opened(O_RDONLY), writer = opened(O_WRONLY), place = open("locked", O_PATH);
    FAILS(set(reader, F_SETLK, F_WRLCK, 0, 0), EBADF);
    FAILS(set(writer, F_OFD_SETLK, F_RDLCK, 0, 0), EBADF);
    FAILS(set(place, F_SETLK, F_RDLCK, 0, 0), EBADF);
    FAILS(flock(place, LOCK_SH), EBADF);
    FAILS(set(reader, F_SETLK, F_RDLCK, -1, 5), EINVAL);
    FAILS(set(reader, F_SETLK, F_RDLCK, 3, -4), EINVAL);
    FAILS(set(reader, F_SETLK, F_RDLCK, LLONG_MAX, 2), EOVERFLOW);
    FAILS(set(reader, F_SETLK, 77, 0, 0), EINVAL);
    FAILS(set(reader, F_GETLK, F_UNLCK, 0, 0), EINVAL);
    FAILS(fcntl(reader, F_OFD_SETLK, &(struct flock){.l_pid = 1}), EINVAL);
    FAILS(fcntl(reader, F_SETLK, NULL), EFAULT);
    FAILS(flock(reader, LOCK_SH | LOCK_EX), EINVAL);
    CHECK(set(reader, F_SETLK, F_RDLCK, LLONG_MAX, 1) == 0 && flock(reader, LOCK_EX) == 0);
    CHECK(!close(reader) && !close(writer) && !close(place));
}

static void any_close_ends_the_locks_of_the_process(void) {
    int file = opened(O_RDWR), witness = opened(O_RDWR);
    CHECK(link("locked", "alias") == 0);
    for (int way = 0; way < 4; way++) {
        CHECK(set(file, F_SETLK, F_WRLCK, 0, 0) == 0);
        CHECK(!close(open("locked", O_PATH)) && !close(open(".", O_RDONLY)));
        CHECK(at(witness, 0).l_type == F_WRLCK);
        int other = way == 0 ? dup(file) : open(way == 1 ? "alias" : "locked", O_RDONLY);
        CHECK(way == 2 ? dup2(STDIN_FILENO, other) == other : close(other) == 0);
        CHECK(at(witness, 0).l_type == F_UNLCK && (way != 2 || close(other) == 0));
    }
    CHECK(!close(file) && !close(witness) && !unlink("alias"));
}

static void the_last_close_ends_the_locks_of_an_open_file(void) {
    int file = opened(O_RDWR), copy = dup(file), witness = opened(O_RDWR);
    CHECK(!set(file, F_OFD_SETLK, F_WRLCK, 0, 0) && !set(copy, F_OFD_SETLK, F_WRLCK, 0, 1));
    CHECK(!flock(file, LOCK_EX) && !flock(copy, LOCK_EX | LOCK_NB));
    void *view = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);
    CHECK(view != MAP_FAILED && !close(file) && !close(copy) && !close(opened(O_RDWR)));
    CHECK(is(at(witness, 5), F_WRLCK, 0, 0));
    FAILS(flock(witness, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    CHECK(munmap(view, 1) == 0);
    CHECK(at(witness, 5).l_type == F_UNLCK && !flock(witness, LOCK_EX | LOCK_NB));
    CHECK(close(witness) == 0);
}

static void flock_is_apart_from_record_locks(void) {
    int first = opened(O_RDWR), second = opened(O_RDWR);
    CHECK(!set(first, F_OFD_SETLK, F_WRLCK, 0, 0));
    CHECK(!flock(first, LOCK_SH) && !flock(second, LOCK_SH | LOCK_NB));
    /* A conversion that fails has given up the old lock. */
    FAILS(flock(first, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    CHECK(flock(second, LOCK_EX | LOCK_NB) == 0);
    FAILS(flock(first, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    CHECK(!flock(second, LOCK_UN) && !flock(first, LOCK_EX | LOCK_NB));
    CHECK(!close(first) && !close(second));
}

enum { PROCESS, OPEN_FILE, WHOLE_FILE, WAYS };
static int way, waiting_file;
static atomic_int has_returned, signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

static void *wait_for_lock(void *unused) {
    int result = way == WHOLE_FILE
                     ? flock(waiting_file, LOCK_EX)
                     : set(waiting_file, way == PROCESS ? F_SETLKW : F_OFD_SETLKW, F_WRLCK, 0, 1);
    has_returned = 1;
    return result == 0 ? unused : (void *)(long)errno;
}

static void a_wait_ends_with_the_lock_or_a_signal(void) {
    for (way = 0; way < WAYS; way++) {
        int holder = opened(O_RDWR);
        waiting_file = opened(O_RDWR);
        CHECK(!set(holder, F_OFD_SETLK, F_RDLCK, 0, 0) && !flock(holder, LOCK_SH));

        CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL));
        has_returned = 0;
        pthread_t waiter = spawn(wait_for_lock, NULL);
        while (!has_returned) pthread_kill(waiter, SIGUSR1), usleep(1000);
        CHECK(join(waiter) == (void *)EINTR);

        struct sigaction restarting = {.sa_handler = count_signal, .sa_flags = SA_RESTART};
        CHECK(sigaction(SIGUSR1, &restarting, NULL) == 0);
        has_returned = signals = 0;
        waiter = spawn(wait_for_lock, NULL);
        while (signals < 5 && !has_returned) pthread_kill(waiter, SIGUSR1), usleep(10000);
        CHECK(!has_returned);
        CHECK(way == PROCESS ? !set(holder, F_OFD_SETLK, F_UNLCK, 0, 1) : !close(holder));
        CHECK(join(waiter) == NULL && !close(waiting_file) && (way != PROCESS || !close(holder)));
    }
}

int main(int count, char **arguments) {
    CHECK(count < 2 || chdir(arguments[1]) == 0);
    RUN(ranges_split_and_merge);
    RUN(bad_requests_are_refused);
    RUN(any_close_ends_the_locks_of_the_process);
    RUN(the_last_close_ends_the_locks_of_an_open_file);
    RUN(flock_is_apart_from_record_locks);
    RUN(a_wait_ends_with_the_lock_or_a_signal);
    return unlink("locked");
}
