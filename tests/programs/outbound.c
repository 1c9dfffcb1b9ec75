/* Makes the lookup or the connection that each line of its input asks for, and prints the result. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

#define BLOCK_BYTES (251 * 64)
#define BATCH 100

static char host[256], port[16], text[256];

static int look_up(int type, struct addrinfo **list) {
    int error = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = type}, list);
    if (error) puts(error == EAI_NONAME ? "no such name" : error == EAI_AGAIN ? "no answer" : gai_strerror(error));
    return error;
}

static void print_addresses(void) {
    struct addrinfo *list;
    if (look_up(SOCK_STREAM, &list)) return;
    for (struct addrinfo *each = list; each; each = each->ai_next) {
        CHECK(each->ai_family == AF_INET);
        printf("%s%s", inet_ntoa(((struct sockaddr_in *)each->ai_addr)->sin_addr), each->ai_next ? " " : "\n");
    }
    freeaddrinfo(list);
}

/* A connected socket, or -1 once the reason is printed. */
static int dial(int type) {
    struct addrinfo *list;
    if (look_up(type, &list)) return -1;
    int fd = socket(AF_INET, type, 0);
    CHECK(fd >= 0);
    if (connect(fd, list->ai_addr, list->ai_addrlen)) {
        printf("connect: %s\n", strerror(errno));
        close(fd);
        fd = -1;
    }
    freeaddrinfo(list);
    return fd;
}

static void ask(int type) {
    int fd = dial(type);
    if (fd < 0) return;
    char answer[256];
    CHECK(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
    ssize_t length = recv(fd, answer, sizeof answer, type == SOCK_STREAM ? MSG_WAITALL : 0);
    if (length < 0) printf("recv: %s\n", strerror(errno));
    else printf("%.*s\n", (int)length, answer);
    close(fd);
}

/* Sends `text` blocks that count from 0 to 250, and half-closes. */
static void *pour(void *fd) {
    static unsigned char block[BLOCK_BYTES];
    for (int at = 0; at < BLOCK_BYTES; at++) block[at] = at % 251;
    for (int left = atoi(text); left; left--) CHECK(write(*(int *)fd, block, sizeof block) == sizeof block);
    CHECK(shutdown(*(int *)fd, SHUT_WR) == 0);
    return NULL;
}

static void stream(void) {
    int fd = dial(SOCK_STREAM);
    pthread_t writer;
    CHECK(fd >= 0 && pthread_create(&writer, NULL, pour, &fd) == 0);
    static unsigned char room[BLOCK_BYTES];
    long total = 0;
    for (ssize_t length; (length = read(fd, room, sizeof room)); total += length) {
        CHECK(length > 0);
        for (int at = 0; at < length; at++) CHECK(room[at] == (total + at) % 251);
    }
    CHECK(pthread_join(writer, NULL) == 0 && close(fd) == 0);
    printf("%ld bytes\n", total);
}

/* Opens `text` connections, a batch at a time and always from the same ports. The server closes first. */
static void churn(void) {
    struct addrinfo *list;
    CHECK(look_up(SOCK_STREAM, &list) == 0);
    int fds[BATCH], done = 0;
    while (done < atoi(text)) {
        for (int at = 0; at < BATCH; at++) {
            struct sockaddr_in own = {AF_INET, htons(5000 + at)};
            CHECK((fds[at] = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)) >= 0);
            CHECK(setsockopt(fds[at], SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
            CHECK(bind(fds[at], (struct sockaddr *)&own, sizeof own) == 0);
            /* The last connection from this port may not have finished closing. */
            while (connect(fds[at], list->ai_addr, list->ai_addrlen) && errno != EINPROGRESS) {
                CHECK(errno == EADDRNOTAVAIL || errno == EADDRINUSE);
                usleep(1000);
            }
        }
        for (int at = 0; at < BATCH; at++) {
            CHECK(poll(&(struct pollfd){fds[at], POLLOUT}, 1, -1) == 1);
            CHECK(fcntl(fds[at], F_SETFL, 0) == 0 && write(fds[at], "?", 1) == 1);
        }
        for (int at = 0; at < BATCH; at++, done++) {
            char answer[256];
            CHECK(recv(fds[at], answer, sizeof answer, MSG_WAITALL) > 0 && close(fds[at]) == 0);
        }
    }
    printf("%d answers\n", done);
}

int main(void) {
    char verb[16];
    while (scanf("%15s %255s %15s %255s", verb, host, port, text) == 4) {
        if (!strcmp(verb, "lookup")) print_addresses();
        else if (!strcmp(verb, "tcp")) ask(SOCK_STREAM);
        else if (!strcmp(verb, "udp")) ask(SOCK_DGRAM);
        else if (!strcmp(verb, "stream")) stream();
        else if (!strcmp(verb, "churn")) churn();
        else {
            CHECK(!strcmp(verb, "pour-and-exit"));
            pour(&(int){dial(SOCK_STREAM)});
            break;
        }
        fflush(stdout);
    }
    return 0;
}
