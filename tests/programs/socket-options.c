/* Sets socket options and reads them back.
 *
 * With no argument it checks, over loopback, the options whose effect a program can see.
 * With "wire" it serves port 7 for a client that counts frames. Each connection sends one byte:
 *
 *   N, n  TCP_NODELAY on or off: after a byte on standard input, make 40 tiny writes
 *   K, k  SO_KEEPALIVE on or off, with a probe each second
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { PORT = 7, TINY_WRITES = 40, RECEIVE_TIMEOUT_US = 200000 };

static void set_number(int socket, int level, int option, int value) {
    int found = -1;
    socklen_t size = sizeof found;
    CHECK(setsockopt(socket, level, option, &value, sizeof value) == 0);
    CHECK(getsockopt(socket, level, option, &found, &size) == 0);
    CHECK(size == sizeof found && found == value);
}

static struct sockaddr_in address_of(in_addr_t host) {
    return (struct sockaddr_in){AF_INET, htons(PORT), {htonl(host)}};
}

/* A listener, or -1 if the port is taken. */
static int listen_at(in_addr_t host, int reuse) {
    struct sockaddr_in address = address_of(host);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    set_number(listener, SOL_SOCKET, SO_REUSEADDR, reuse);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0) {
        CHECK(errno == EADDRINUSE);
        close(listener);
        return -1;
    }
    CHECK(listen(listener, 8) == 0);
    return listener;
}

static long long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void receive_times_out(int stream) {
    struct timeval timeout = {.tv_usec = RECEIVE_TIMEOUT_US}, found;
    socklen_t size = sizeof found;
    CHECK(setsockopt(stream, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
    CHECK(getsockopt(stream, SOL_SOCKET, SO_RCVTIMEO, &found, &size) == 0);
    CHECK(found.tv_sec == 0 && found.tv_usec == RECEIVE_TIMEOUT_US);
    char byte;
    long long start_us = now_us();
    CHECK(read(stream, &byte, 1) == -1 && errno == EAGAIN);
    CHECK(now_us() - start_us >= RECEIVE_TIMEOUT_US * 9 / 10);
}

static void check_over_loopback(void) {
    struct sockaddr_in address = address_of(INADDR_LOOPBACK);
    int listener = listen_at(INADDR_LOOPBACK, 1);
    int client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(client, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(accept(listener, NULL, NULL) >= 0);
    for (int on = 1; on >= 0; on--) {
        set_number(client, IPPROTO_TCP, TCP_NODELAY, on);
        set_number(client, SOL_SOCKET, SO_KEEPALIVE, on);
    }
    receive_times_out(client);

    /* Two listeners never share a port. A connection that outlives one yields only to the option. */
    CHECK(listen_at(INADDR_LOOPBACK, 1) == -1);
    close(listener);
    CHECK(listen_at(INADDR_LOOPBACK, 0) == -1);
    CHECK(listen_at(INADDR_LOOPBACK, 1) >= 0);
}

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

static void serve_frame_counter(void) {
    int listener = listen_at(INADDR_ANY, 0);
    say("listening");
    for (;;) {
        char order, go;
        int client = accept(listener, NULL, NULL);
        CHECK(read(client, &order, 1) == 1);
        set_number(client, IPPROTO_TCP, TCP_NODELAY, order == 'N');
        set_number(client, IPPROTO_TCP, TCP_KEEPIDLE, 1);
        set_number(client, IPPROTO_TCP, TCP_KEEPINTVL, 1);
        set_number(client, SOL_SOCKET, SO_KEEPALIVE, order == 'K');
        CHECK(write(client, "!", 1) == 1);
        if (order == 'N' || order == 'n') {
            CHECK(read(STDIN_FILENO, &go, 1) == 1);
            for (int count = 0; count < TINY_WRITES; count++) {
                CHECK(write(client, ".", 1) == 1);
                usleep(10000);
            }
            say("written");
        }
    }
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "wire"))
        serve_frame_counter();
    check_over_loopback();
    return 0;
}
