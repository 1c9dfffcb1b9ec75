/* Echoes TCP and UDP on port 7, and takes orders on standard input, one a byte:
 *
 *   s  print the memory and socket counts, then "end"
 *   a  start accepting, if the argument "hold" has put that off
 *   q  exit
 *
 * With the argument "late" it listens only after a second. Writes block, so a client that stops
 * reading stops this program from reading too.
 */
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

enum { PORT = 7, BACKLOG = 128, MAX_WATCHED = 1024 };
enum { ORDERS, LISTENER, DATAGRAMS, FIRST_CLIENT };

static struct pollfd watched[MAX_WATCHED];
static int watched_count = FIRST_CLIENT;
static char buffer[64 << 10];

static int bound_socket(int type) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int descriptor = socket(AF_INET, type, 0);
    CHECK(bind(descriptor, (struct sockaddr *)&address, sizeof address) == 0);
    return descriptor;
}

static void print_file(const char *path) {
    FILE *file = fopen(path, "r");
    CHECK(file);
    fwrite(buffer, 1, fread(buffer, 1, sizeof buffer, file), stdout);
    fclose(file);
}

static void take_order(void) {
    char order;
    if (read(STDIN_FILENO, &order, 1) != 1) {
        watched[ORDERS].fd = -1;
    } else if (order == 's') {
        print_file("/proc/meminfo");
        print_file("/proc/net/sockstat");
        puts("end");
        fflush(stdout);
    } else if (order == 'a') {
        watched[LISTENER].events = POLLIN;
    } else if (order == 'q') {
        exit(0);
    }
}

static void accept_client(void) {
    int client = accept(watched[LISTENER].fd, NULL, NULL);
    CHECK(client >= 0 || errno == EAGAIN || errno == ECONNABORTED);
    CHECK(watched_count < MAX_WATCHED);
    if (client >= 0)
        watched[watched_count++] = (struct pollfd){.fd = client, .events = POLLIN};
}

static void echo_datagram(int descriptor) {
    struct sockaddr_in peer;
    socklen_t size = sizeof peer;
    ssize_t length = recvfrom(descriptor, buffer, sizeof buffer, 0, (struct sockaddr *)&peer, &size);
    CHECK(length >= 0);
    CHECK(sendto(descriptor, buffer, length, 0, (struct sockaddr *)&peer, size) == length);
}

/* Says whether the client is still there. */
static int echo_stream(int descriptor) {
    ssize_t length = read(descriptor, buffer, sizeof buffer);
    return length > 0 && write(descriptor, buffer, length) == length;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    signal(SIGPIPE, SIG_IGN);
    if (!strcmp(mode, "late")) {
        puts("starting");
        fflush(stdout);
        sleep(1);
    }
    int listener = bound_socket(SOCK_STREAM | SOCK_NONBLOCK);
    CHECK(listen(listener, BACKLOG) == 0);
    watched[ORDERS] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
    watched[LISTENER] = (struct pollfd){.fd = listener, .events = strcmp(mode, "hold") ? POLLIN : 0};
    watched[DATAGRAMS] = (struct pollfd){.fd = bound_socket(SOCK_DGRAM), .events = POLLIN};
    puts("listening");
    fflush(stdout);

    for (;;) {
        CHECK(poll(watched, watched_count, -1) > 0);
        for (int at = watched_count - 1; at >= FIRST_CLIENT; at--) {
            if (watched[at].revents && !echo_stream(watched[at].fd)) {
                close(watched[at].fd);
                watched[at] = watched[--watched_count];
            }
        }
        if (watched[LISTENER].revents)
            accept_client();
        if (watched[DATAGRAMS].revents)
            echo_datagram(watched[DATAGRAMS].fd);
        if (watched[ORDERS].revents)
            take_order();
    }
}
