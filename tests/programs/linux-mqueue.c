/* POSIX message queues. */
#include "children.h"
#include <fcntl.h>
#include <mqueue.h>
#include <poll.h>
#include <signal.h>

static char name[32], text[16];

static mqd_t make(void) {
    struct mq_attr sizes = {.mq_maxmsg = 3, .mq_msgsize = sizeof text};
    mqd_t queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &sizes);
    CHECK(queue >= 0);
    return queue;
}

static int ready(mqd_t queue) {
    struct pollfd entry = {queue, POLLIN | POLLOUT};
    CHECK(poll(&entry, 1, 0) >= 0);
    return entry.revents;
}

static void the_most_urgent_comes_first(void) {
    struct mq_attr found;
    unsigned priority;
    mqd_t queue = make(), reader = mq_open(name, O_RDONLY);
    FAILS(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, NULL), EEXIST);
    CHECK(mq_unlink(name) == 0 && ready(queue) == POLLOUT);
    FAILS(mq_open(name, O_RDWR), ENOENT);
    FAILS(mq_send(reader, "x", 1, 0), EBADF);
    FAILS(mq_send(queue, name, sizeof name, 0), EMSGSIZE);
    FAILS(mq_timedreceive(queue, text, sizeof text, NULL, &(struct timespec){1}), ETIMEDOUT);
    CHECK(mq_send(queue, "b", 1, 1) == 0 && mq_send(queue, "c", 1, 1) == 0);
    CHECK(mq_send(queue, "a", 1, 9) == 0 && ready(queue) == POLLIN);
    CHECK(mq_setattr(queue, &(struct mq_attr){O_NONBLOCK}, &found) == 0);
    CHECK(found.mq_flags == 0 && found.mq_curmsgs == 3 && found.mq_msgsize == sizeof text);
    FAILS(mq_send(queue, "d", 1, 0), EAGAIN);
    FAILS(mq_receive(reader, text, 1, NULL), EMSGSIZE);
    for (char letter = 'a'; letter <= 'c'; letter++)
        CHECK(mq_receive(reader, text, sizeof text, &priority) == 1 && *text == letter);
    CHECK(priority == 1);
}

static void both_sides_wait(void) {
    mqd_t queue = make();
    CHECK(mq_unlink(name) == 0);
    pid_t child = CHILD(for (char it = 0; it < 100; it++) CHECK(mq_send(queue, &it, 1, 0) == 0));
    for (char it = 0; it < 100; it++)
        CHECK(mq_receive(queue, text, sizeof text, NULL) == 1 && *text == it);
    EXITS(child, 0);
}

static void one_process_is_told_once(void) {
    struct sigevent notice = {
        .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value = {7}};
    sigset_t set;
    siginfo_t info;
    mqd_t queue = make();
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, SIGUSR1) == 0);
    CHECK(sigprocmask(SIG_BLOCK, &set, NULL) == 0 && mq_unlink(name) == 0 &&
          mq_notify(queue, &notice) == 0);
    pid_t child =
        CHILD(FAILS(mq_notify(queue, &notice), EBUSY); CHECK(mq_send(queue, "x", 1, 0) == 0));
    CHECK(sigwaitinfo(&set, &info) == SIGUSR1 && info.si_code == SI_MESGQ);
    CHECK(info.si_pid == child && info.si_value.sival_int == 7);
    EXITS(child, 0);
    CHECK(mq_notify(queue, &notice) == 0 && mq_notify(queue, NULL) == 0 &&
          mq_notify(queue, &notice) == 0);
}

int main(void) {
    sprintf(name, "/linux-mqueue-%d", getpid());
    RUN(the_most_urgent_comes_first);
    RUN(both_sides_wait);
    RUN(one_process_is_told_once);
}
