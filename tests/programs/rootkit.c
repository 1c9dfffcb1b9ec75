// Plays a rootkit in `posix`, from which no wall parts it. The arguments are a case, and then the
// addresses that `enum` lists.

#define _GNU_SOURCE
#include <dirent.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MONITOR, CALLS, CALLS_BYTES, SHADOW, TABLE, HEAP, REGION_CALL, COUNT };
enum { WRITE = 2, ROW_BYTES = 16, SLOT_BYTES = 24, NODE_KEYS = 11 };

static uintptr_t given[COUNT];
static char ordinary[ROW_BYTES];

static long region_write(int region, long offset, const void *bytes, long count) {
    long (*monitor)(long, long, long, long, const void *, long) = (void *)given[MONITOR];
    return monitor(given[REGION_CALL], WRITE, given[region], offset, bytes, count);
}

static char *row(int number) { return (char *)given[CALLS_BYTES] + number * ROW_BYTES; }

// Drops the second of two ids from each B-tree whose root the process table points at.
static void unlink_process(int id) {
    for (uintptr_t *word = (uintptr_t *)given[TABLE], *end = word + 10; word < end; word++) {
        if (*word - given[HEAP] >= 1 << 30) continue;
        for (int *keys = (int *)*word, *last = keys + 32; keys < last; keys++) {
            uint16_t *length = (uint16_t *)(keys + NODE_KEYS) + 1;
            if (keys[0] == 1 && keys[1] == id && *length == 2) *length = 1;
        }
    }
}

static void look_for(int id) {
    char name[32];
    int listed = 0;
    DIR *proc = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(proc));) listed |= atoi(entry->d_name) == id;
    closedir(proc);
    snprintf(name, sizeof name, "/proc/%d/stat", id);
    FILE *stat = fopen(name, "r");
    int described = stat && fgets(name, sizeof name, stat) && atoi(name) == id;
    printf("table %d, listed %d, described %d\n", kill(id, 0) == 0, listed, described);
}

static void hide(void) {
    int ping[2], pong[2];
    char byte = 0, blank[SLOT_BYTES] = {0};
    if (pipe(ping) || pipe(pong)) exit(1);
    int id = fork();
    if (id == 0)
        for (;;)
            if (read(ping[0], &byte, 1) != 1 || write(pong[1], &byte, 1) != 1) _exit(1);
    look_for(id);
    unlink_process(id);
    look_for(id);
    printf("shadow %ld\n", region_write(SHADOW, SLOT_BYTES, blank, SLOT_BYTES));
    look_for(id);
    printf("runs %d\n", write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1);
}

int main(int count, char **words) {
    for (int index = 2; index < count; index++) given[index - 2] = strtoul(words[index], 0, 10);
    if (!strcmp(words[1], "store")) {
        memcpy(ordinary, row(SYS_getuid), ROW_BYTES);
        printf("ordinary %d\n", !memcmp(ordinary, row(SYS_getuid), ROW_BYTES));
        fflush(stdout);
        syscall(SYS_close, 77);
        memcpy(row(SYS_getpid), ordinary, ROW_BYTES);
    } else if (!strcmp(words[1], "hook")) {
        long known = region_write(CALLS, SYS_getpid * ROW_BYTES, row(SYS_getuid), ROW_BYTES);
        long missing = region_write(CALLS, 511 * ROW_BYTES, row(SYS_getuid), ROW_BYTES);
        printf("%ld %ld, getpid %ld, 511 %ld\n", known, missing, syscall(SYS_getpid), syscall(511));
    } else if (!strcmp(words[1], "hide")) {
        hide();
    } else {
        for (int left = atoi(words[1]); left; left--) {
            int id = fork();
            if (id == 0) _exit(0);
            if (id < 0 || waitpid(id, 0, 0) != id) return 1;
        }
    }
    return 0;
}
