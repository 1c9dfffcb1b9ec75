/* System V message queues, semaphores and shared memory. */
#include "children.h"
#include <signal.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/time.h>

struct message {
    long kind;
    char text[8192];
};

static void post(int queue, long kind, const char *text) {
    struct message message = {kind};
    CHECK(msgsnd(queue, &message, stpcpy(message.text, text) - message.text, 0) == 0);
}

static long kind_taken(int queue, long kind, int flags) {
    struct message message;
    return msgrcv(queue, &message, sizeof message.text, kind, flags) < 0 ? -1 : message.kind;
}

static int change(int set, int index, int by, int flags) {
    return semop(set, &(struct sembuf){index, by, flags}, 1);
}

static void await_waiters(int set, int index, int command, int count) {
    while (semctl(set, index, command) != count) usleep(1000);
}

static void keys_name_objects(void) {
    key_t key = 0x43000000 | getpid();
    FAILS(semget(key, 1, 0), ENOENT);
    FAILS(semget(key, 0, IPC_CREAT), EINVAL);
    int set = semget(key, 2, IPC_CREAT | IPC_EXCL | 0600);
    CHECK(set >= 0 && semget(key, 0, 0) == set && semget(key, 2, IPC_CREAT) == set);
    FAILS(semget(key, 2, IPC_CREAT | IPC_EXCL), EEXIST);
    FAILS(semget(key, 3, 0), EINVAL);
    CHECK(semctl(set, 0, IPC_RMID) == 0);
    int next = semget(key, 2, IPC_CREAT | 0600);
    FAILS(semctl(set, 0, GETVAL), EINVAL);
    CHECK(next != set && semctl(next, 0, IPC_RMID) == 0);
}

static void permissions_hold_without_privilege(void) {
    EXITS(CHILD({
              drop_privilege();
              struct msqid_ds status;
              int queue = msgget(IPC_PRIVATE, 0400), segment = shmget(IPC_PRIVATE, 1, 0400);
              FAILS(msgsnd(queue, &(long){1}, 0, 0), EACCES);
              FAILS(shmat(segment, NULL, 0), EACCES);
              CHECK(shmat(segment, NULL, SHM_RDONLY) != (void *)-1 &&
                    shmctl(segment, IPC_RMID, NULL) == 0);
              CHECK(msgctl(queue, IPC_STAT, &status) == 0 && status.msg_perm.cuid == geteuid());
              status.msg_perm.mode = 0200;
              CHECK(msgctl(queue, IPC_SET, &status) == 0 && msgsnd(queue, &(long){1}, 0, 0) == 0);
              FAILS(kind_taken(queue, 0, 0), EACCES);
              status.msg_qbytes = 1 << 30;
              FAILS(msgctl(queue, IPC_SET, &status), EPERM);
              CHECK(msgctl(queue, IPC_RMID, NULL) == 0);
          }),
          0);
    /* Only root can make a second user. */
    int queue = msgget(IPC_PRIVATE, 0666);
    if (geteuid() == 0)
        EXITS(CHILD(drop_privilege(); FAILS(msgctl(queue, IPC_RMID, NULL), EPERM)), 0);
    CHECK(msgctl(queue, IPC_RMID, NULL) == 0);
}

static void messages_are_chosen_by_kind(void) {
    struct message message = {0};
    struct msqid_ds status;
    struct msginfo limits;
    int queue = msgget(IPC_PRIVATE, 0600), is_listed = 0;
    FAILS(msgsnd(queue, &message, 1, 0), EINVAL);
    for (long *kind = (long[]){3, 2, 5, 1, 4, 0}; *kind; kind++) post(queue, *kind, "text");
    CHECK(msgctl(queue, IPC_STAT, &status) == 0 && status.msg_qnum == 5 && status.msg_cbytes == 20);
    CHECK(status.msg_lspid == getpid() && status.msg_lrpid == 0 && status.msg_stime > 0);
    int highest = msgctl(0, MSG_INFO, (struct msqid_ds *)&limits);
    for (int index = 0; index <= highest; index++)
        is_listed |= msgctl(index, MSG_STAT, &status) == queue;
    CHECK(is_listed && limits.msgpool >= 1 && limits.msgtql >= 20);
    FAILS(kind_taken(queue, 9, IPC_NOWAIT), ENOMSG);
    CHECK(kind_taken(queue, -3, 0) == 1 && kind_taken(queue, 5, 0) == 5);
    CHECK(kind_taken(queue, 3, MSG_EXCEPT) == 2 && kind_taken(queue, 0, 0) == 3);
    FAILS(msgrcv(queue, &message, 2, 0, 0), E2BIG);
    CHECK(msgrcv(queue, &message, 2, 0, MSG_NOERROR) == 2 && strcmp(message.text, "te") == 0);
    FAILS(kind_taken(queue, 0, IPC_NOWAIT), ENOMSG);
    CHECK(msgctl(queue, IPC_RMID, NULL) == 0);
}

static void ignore(int signal) { (void)signal; }

static void queues_block_both_ways(void) {
    struct msqid_ds status;
    int queue = msgget(IPC_PRIVATE, 0600);
    CHECK(msgctl(queue, IPC_STAT, &status) == 0);
    status.msg_qbytes = 8;
    CHECK(msgctl(queue, IPC_SET, &status) == 0);
    post(queue, 1, "12345678");
    FAILS(msgsnd(queue, &(struct message){1}, 1, IPC_NOWAIT), EAGAIN);
    pid_t child = CHILD(for (long kind = 2; kind <= 100; kind++) post(queue, kind, "12345"));
    for (long kind = 1; kind <= 100; kind++) CHECK(kind_taken(queue, 0, 0) == kind);
    EXITS(child, 0);

    EXITS(CHILD({
              CHECK(sigaction(SIGALRM,
                              &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART},
                              NULL) == 0);
              CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL) == 0);
              FAILS(kind_taken(queue, 0, 0), EINTR);
          }),
          0);
    child = CHILD(CHECK(kind_taken(queue, 0, 0) == -1 && (errno == EIDRM || errno == EINVAL)));
    usleep(20000);
    CHECK(msgctl(queue, IPC_RMID, NULL) == 0);
    EXITS(child, 0);
}

static void operations_are_all_or_none(void) {
    unsigned short values[3] = {1, 0, 32767};
    struct semid_ds status;
    struct seminfo limits;
    int set = semget(IPC_PRIVATE, 3, 0600), is_listed = 0;
    CHECK(semctl(set, 0, SETALL, values) == 0);
    CHECK(semctl(set, 0, IPC_STAT, &status) == 0 && status.sem_nsems == 3 && status.sem_otime == 0);
    FAILS(semop(set, ((struct sembuf[]){{0, -1}, {1, -1, IPC_NOWAIT}}), 2), EAGAIN);
    FAILS(semop(set, ((struct sembuf[]){{0, -1}, {2, 1}}), 2), ERANGE);
    FAILS(change(set, 3, 1, 0), EFBIG);
    FAILS(semctl(set, 3, GETVAL), EINVAL);
    FAILS(semctl(set, 0, SETVAL, -1), ERANGE);
    FAILS(semtimedop(set, &(struct sembuf){0, 0}, 1, &(struct timespec){0, 1000000}), EAGAIN);
    CHECK(semctl(set, 0, GETVAL) == 1);
    /* glibc's semop is semtimedop. */
    CHECK(syscall(SYS_semop, set, (struct sembuf[]){{0, -1}, {0, 0}, {1, 5}}, 3) == 0);
    CHECK(semctl(set, 0, GETALL, values) == 0 && values[0] == 0 && values[1] == 5);
    CHECK(semctl(set, 1, GETPID) == getpid());
    int highest = semctl(0, 0, SEM_INFO, &limits);
    for (int index = 0; index <= highest; index++)
        is_listed |= semctl(index, 0, SEM_STAT, &status) == set;
    CHECK(is_listed && limits.semaem >= 3 && limits.semvmx == 32767);
    CHECK(semctl(set, 0, IPC_STAT, &status) == 0 && status.sem_otime > 0);
    status.sem_perm.mode = 0640;
    CHECK(semctl(set, 0, IPC_SET, &status) == 0 && semctl(set, 0, IPC_STAT, &status) == 0);
    CHECK(status.sem_perm.mode == 0640 && semctl(set, 0, IPC_RMID) == 0);
}

static void waiters_are_served_when_the_value_changes(void) {
    int set = semget(IPC_PRIVATE, 2, 0600);
    CHECK(semctl(set, 0, SETVAL, 1) == 0);
    pid_t zero = CHILD(CHECK(change(set, 0, 0, 0) == 0));
    pid_t taker = CHILD(CHECK(change(set, 1, -2, 0) == 0); FAILS(change(set, 0, -9, 0), EIDRM));
    await_waiters(set, 0, GETZCNT, 1);
    await_waiters(set, 1, GETNCNT, 1);
    CHECK(change(set, 0, -1, 0) == 0 && change(set, 0, 1, 0) == 0);
    EXITS(zero, 0);
    CHECK(change(set, 1, 1, 0) == 0 && semctl(set, 1, GETNCNT) == 1);
    CHECK(change(set, 1, 1, 0) == 0 && semctl(set, 1, GETVAL) == 0 &&
          semctl(set, 1, GETPID) == taker);
    await_waiters(set, 0, GETNCNT, 1);
    CHECK(semctl(set, 0, IPC_RMID) == 0);
    EXITS(taker, 0);
}

static void an_end_undoes_what_was_marked(void) {
    int set = semget(IPC_PRIVATE, 3, 0600);
    CHECK(semctl(set, 0, SETVAL, 1) == 0);
    pid_t holder = CHILD({
        CHECK(change(set, 2, 4, SEM_UNDO) == 0 && change(set, 1, 3, 0) == 0);
        EXITS(CHILD(), 0);
        CHECK(semctl(set, 2, GETVAL) == 4 && change(set, 0, -1, SEM_UNDO) == 0);
        change(set, 1, -9, 0);
    });
    await_waiters(set, 1, GETNCNT, 1);
    pid_t next = CHILD(CHECK(change(set, 0, -1, 0) == 0));
    await_waiters(set, 0, GETNCNT, 1);
    CHECK(semctl(set, 2, SETVAL, 7) == 0 && kill(holder, SIGKILL) == 0 &&
          waitpid(holder, NULL, 0) == holder);
    EXITS(next, 0);
    CHECK(semctl(set, 1, GETVAL) == 3 && semctl(set, 2, GETVAL) == 7 &&
          semctl(set, 1, GETNCNT) == 0);
    CHECK(semctl(set, 0, IPC_RMID) == 0);
}

static struct shmid_ds inspect(int segment) {
    struct shmid_ds status;
    CHECK(shmctl(segment, IPC_STAT, &status) == 0);
    return status;
}

static void a_segment_lasts_until_its_last_attachment(void) {
    key_t key = 0x44000000 | getpid();
    FAILS(shmget(IPC_PRIVATE, 0, 0600), EINVAL);
    int segment = shmget(key, 5000, IPC_CREAT | IPC_EXCL | 0600);
    FAILS(shmget(key, 5001, 0), EINVAL);
    char *memory = shmat(segment, NULL, 0), *view = shmat(segment, NULL, SHM_RDONLY);
    CHECK(memory != (void *)-1 && view != (void *)-1 && memory[8191] == 0);
    CHECK(inspect(segment).shm_segsz == 5000 && inspect(segment).shm_cpid == getpid());
    FAILS(mprotect(view, 4096, PROT_WRITE), EACCES);
    FAILS(shmat(segment, view, 0), EINVAL);
    FAILS(shmat(segment, view + 1, SHM_REMAP), EINVAL);
    EXITS(CHILD({
              char *own = shmat(shmget(key, 0, 0), NULL, 0);
              CHECK(inspect(segment).shm_nattch == 5);
              own[0] = 'a', memory[4096] = 'b';
          }),
          0);
    CHECK(view[0] == 'a' && view[4096] == 'b' && inspect(segment).shm_nattch == 2);
    FAILS(shmdt(view + 4096), EINVAL);
    CHECK(shmdt(view) == 0 && shmat(segment, view + 1, SHM_RND) == view);
    struct shm_info usage;
    CHECK(shmctl(0, SHM_INFO, (struct shmid_ds *)&usage) >= 0 && usage.shm_tot >= 2);

    CHECK(shmctl(segment, IPC_RMID, NULL) == 0 &&
          inspect(segment).shm_perm.mode == (SHM_DEST | 0600));
    FAILS(shmget(key, 0, 0), ENOENT);
    CHECK(shmdt(view) == 0 && inspect(segment).shm_nattch == 1 && memory[0] == 'a');
    CHECK(munmap(memory, 8192) == 0);
    FAILS(shmat(segment, NULL, 0), EINVAL);
}

int main(void) {
    RUN(keys_name_objects);
    RUN(permissions_hold_without_privilege);
    RUN(messages_are_chosen_by_kind);
    RUN(queues_block_both_ways);
    RUN(operations_are_all_or_none);
    RUN(waiters_are_served_when_the_value_changes);
    RUN(an_end_undoes_what_was_marked);
    RUN(a_segment_lasts_until_its_last_attachment);
}
