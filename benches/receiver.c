/* The loop of the iperf server in C, one connection at a time: `receiver -l BYTES --read-ahead BYTES`.
 * `cargo xtask bench` runs it on the host, and in an image where a row needs a libc. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PORT = 5001, BACKLOG = 16 };

static void require(int condition, const char *action) {
    if (!condition) {
        perror(action);
        exit(1);
    }
}

static void drain(int connection, char *buffer, size_t buffer_bytes) {
    while (read(connection, buffer, buffer_bytes) > 0) {}
    close(connection);
}

/* Reading ahead is stdio's work here. */
static void drain_buffered(int connection, char *buffer, size_t buffer_bytes, char *ahead,
                           size_t ahead_bytes) {
    FILE *stream = fdopen(connection, "r");
    require(stream && setvbuf(stream, ahead, _IOFBF, ahead_bytes) == 0, "open a stream");
    while (fread(buffer, 1, buffer_bytes, stream) > 0) {}
    fclose(stream);
}

int main(int count, char **arguments) {
    if (count != 5 || strcmp(arguments[1], "-l") || strcmp(arguments[3], "--read-ahead")) {
        fputs("Usage: receiver -l BYTES --read-ahead BYTES\n", stderr);
        return 2;
    }
    size_t buffer_bytes = strtoul(arguments[2], NULL, 10);
    size_t ahead_bytes = strtoul(arguments[4], NULL, 10);
    char *buffer = malloc(buffer_bytes), *ahead = malloc(ahead_bytes);
    require(buffer && (ahead || ahead_bytes == 0), "allocate");

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0, "bind");
    require(listen(listener, BACKLOG) == 0, "listen");
    for (;;) {
        int connection = accept(listener, NULL, NULL);
        require(connection >= 0, "accept");
        if (buffer_bytes < ahead_bytes) {
            drain_buffered(connection, buffer, buffer_bytes, ahead, ahead_bytes);
        } else {
            drain(connection, buffer, buffer_bytes);
        }
    }
}
