/* Uses much of the C library from inside a component. */
#include <assert.h>
#include <caisson/antique.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <unistd.h>

#include "check.h"

static volatile unsigned count;

__attribute__((constructor)) static void second(void) { count = count * 10 + 2; }
__attribute__((constructor(200))) static void first(void) { count = count * 10 + 1; }
__attribute__((destructor)) static void never(void) { puts("a destructor ran"); }

unsigned legacy_count(void) { return count++; }

static int ascending(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

static void *idle(void *argument) { return argument; }

static void text_and_numbers(void) {
    char text[64];
    volatile double two = 2;
    snprintf(text, sizeof text, "%s %.4f %ls", GREETING, pow(two, 0.5), L"wide");
    CHECK(strcmp(text, "a, b c 1.4142 wide") == 0);
    CHECK(strtol("99999999999999999999", NULL, 10) == LONG_MAX && errno == ERANGE);
    CHECK(strcmp(strerror(ENOENT), "No such file or directory") == 0);
    int numbers[] = {3, 1, 2};
    qsort(numbers, 3, sizeof *numbers, ascending);
    CHECK(numbers[0] == 1 && numbers[2] == 3);
    jmp_buf back;
    if (setjmp(back) == 0) longjmp(back, 1);
}

static void memory(void) {
    void *aligned;
    CHECK(posix_memalign(&aligned, 4096, 10) == 0);
    void *volatile opaque = aligned;
    CHECK((size_t)opaque % 4096 == 0);
    char *volatile grown = realloc(strdup("kept"), 100000);
    CHECK(strcmp(grown, "kept") == 0);
    free(grown);
    free(aligned);
}

static void one_thread_and_no_files(void) {
    static _Thread_local volatile int own = 7;
    CHECK(own == 7);
    pthread_key_t key;
    CHECK(pthread_key_create(&key, NULL) == 0 && pthread_setspecific(key, &key) == 0);
    CHECK(pthread_getspecific(key) == &key && pthread_key_delete(key) == 0);
    pthread_mutexattr_t recursive;
    pthread_mutex_t mutex;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&mutex, &recursive);
    CHECK(pthread_mutex_lock(&mutex) == 0 && pthread_mutex_lock(&mutex) == 0);
    CHECK(pthread_mutex_unlock(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0);
    CHECK(pthread_mutex_unlock(&mutex) == EPERM);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, idle, NULL) == ENOSYS);
    for (int attempt = 0; attempt < 2; attempt++) CHECK(!fopen("/tmp", "r") && errno == ENOSYS);
    CHECK(!getenv("PATH"));
}

void legacy_exercise(void) {
    text_and_numbers();
    memory();
    one_thread_and_no_files();
    printf("to standard ");
    printf("output %d\n", 1);
    fprintf(stderr, "to standard error %d\n", 2);
}

bool legacy_shares_locale(void) {
    size_t theirs;
    CHECK(MB_CUR_MAX == 1);
    CHECK(antique_use_utf8(&theirs) == CAISSON_OK && theirs == 4);
    return MB_CUR_MAX == 4;
}

size_t legacy_hoard(void) {
    static void *volatile last;
    size_t bytes = 0;
    while ((last = malloc(4096))) bytes += 4096;
    CHECK(errno == ENOMEM);
    return bytes;
}

void legacy_fail(unsigned how) {
    int *volatile block = NULL;
    switch (how) {
    case 0:
        abort();
    case 1:
        assert(how == 0);
        break;
    case 2:
        printf("last words");
        exit(3);
    case 3:
        block = malloc(1);
        free(block);
        free(block);
        break;
    default:
        *block = 1;
    }
}
