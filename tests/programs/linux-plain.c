/* Makes by number the calls that a C library has replaced with newer ones, or seldom makes, and
 * prints what each gives. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static long show(const char *call, long result)
{
	printf("%s = %ld\n", call, result < 0 ? -errno : result);
	return result;
}

#define CALL(name, ...) show(#name "(" #__VA_ARGS__ ")", syscall(SYS_##name, __VA_ARGS__))
#define SHOW(value) show(#value, (value))

static void files(void)
{
	struct stat status;
	struct statfs volume;
	char folder[] = "/tmp/plain-XXXXXX", text[16] = "";
	if (!mkdtemp(folder) || chdir(folder) != 0)
		abort();
	int file = open("file", O_RDWR | O_CREAT, 0600), user = getuid(), group = getgid();
	CALL(pwritev, file, (&(struct iovec){ "abc", 3 }), 1, 2L, 0L);
	CALL(fdatasync, file);
	CALL(fallocate, file, 0, 0L, 100L);
	CALL(stat, "file", &status), SHOW(status.st_size);
	CALL(truncate, "file", 4L);
	CALL(truncate, "file", -1L);
	CALL(fchmodat, AT_FDCWD, "file", 0640);
	CALL(chown, "file", user, -1);
	CALL(fchown, file, -1, group);
	CALL(fchownat, AT_FDCWD, "absent", user, group, 0);
	CALL(stat, "file", &status), SHOW(status.st_size), SHOW(status.st_mode);
	CALL(faccessat, AT_FDCWD, "file", R_OK | W_OK);
	CALL(faccessat2, AT_FDCWD, "file", X_OK, AT_EACCESS);
	CALL(symlink, "absent", "link");
	CALL(lchown, "link", user, group);
	CALL(lstat, "link", &status), SHOW(S_ISLNK(status.st_mode));
	CALL(stat, "link", &status);
	CALL(readlinkat, AT_FDCWD, "link", text, 3L), puts(text);
	CALL(mkdirat, AT_FDCWD, "link", 0700);
	CALL(fstatfs, file, &volume), SHOW(volume.f_namelen);
	CALL(close_range, file, file, 0);
	CALL(fdatasync, file);
	if (unlink("file") != 0 || unlink("link") != 0 || rmdir(folder) != 0)
		abort();
}

static void waiting(void)
{
	int ends[2], set = syscall(SYS_epoll_create, 1), counter = syscall(SYS_eventfd, 7);
	struct epoll_event event = { EPOLLIN, { .u64 = 42 } };
	unsigned long count = 0;
	fd_set readable;
	CALL(pipe, ends);
	CALL(epoll_ctl, set, EPOLL_CTL_ADD, counter, &event);
	CALL(epoll_pwait, set, &event, 1, 0, NULL, 8L), SHOW(event.data.u64);
	FD_ZERO(&readable);
	FD_SET(ends[0], &readable);
	FD_SET(counter, &readable);
	CALL(select, FD_SETSIZE, &readable, NULL, NULL, NULL), SHOW(FD_ISSET(counter, &readable) != 0);
	CALL(read, counter, &count, 8L), SHOW(count);
	CALL(nanosleep, (&(struct timespec){ 0, 1000 }), NULL);
	CALL(nanosleep, (&(struct timespec){ 0, -1 }), NULL);
}

static void process(void)
{
	struct rlimit limit;
	struct rusage usage;
	struct timeval now;
	struct tms spent;
	gid_t real, effective, saved;
	unsigned cpu = -1;
	CALL(getrlimit, RLIMIT_NOFILE, &limit);
	limit.rlim_cur = 3;
	CALL(setrlimit, RLIMIT_NOFILE, &limit);
	CALL(dup, 1);
	CALL(getrusage, RUSAGE_CHILDREN, &usage), SHOW(usage.ru_utime.tv_sec);
	SHOW(syscall(SYS_times, &spent) != -1), SHOW(spent.tms_cutime);
	CALL(gettimeofday, &now, NULL), SHOW(labs(syscall(SYS_time, NULL) - now.tv_sec) < 60);
	CALL(getcpu, &cpu, NULL, NULL), SHOW(cpu < 1 << 16);
	CALL(setregid, -1, getgid());
	CALL(getresgid, &real, &effective, &saved), SHOW(real == getgid() && effective == real);

	sigset_t all;
	siginfo_t sent = { .si_code = SI_QUEUE, .si_int = 5 }, taken;
	sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
	CALL(tkill, gettid(), SIGUSR1), SHOW(sigwaitinfo(&all, &taken));
	CALL(rt_tgsigqueueinfo, getpid(), gettid(), SIGUSR2, &sent);
	SHOW(sigwaitinfo(&all, &taken)), SHOW(taken.si_int);
}

int main(void)
{
	files();
	waiting();
	process();
	return 0;
}
