/* Internet sockets that several processes share, and what servers ask of them. */
#include "children.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#define ADDRESS(name) (struct sockaddr *)&(name), sizeof(name)

enum { WORKERS = 4 };

static int listen_on_loopback(struct sockaddr_in *name) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    *name = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    CHECK(bind(listener, ADDRESS(*name)) == 0 && listen(listener, 16) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)name, &(socklen_t){sizeof *name}) == 0);
    return listener;
}

static int dial(struct sockaddr_in name) {
    int client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(client, ADDRESS(name)) == 0);
    return client;
}

static void await_input(int socket, unsigned flags) {
    struct epoll_event event = {EPOLLIN | flags};
    int poller = epoll_create1(0);
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event) == 0);
    CHECK(epoll_wait(poller, &event, 1, -1) == 1 && close(poller) == 0);
}

/* Each worker takes one client and keeps it, so all are served only if every worker is woken. */
static void every_worker_gets_a_client(void) {
    for (int way = 0; way < 3; way++) {
        struct sockaddr_in name;
        int listener = listen_on_loopback(&name), clients[WORKERS], seen = 0;
        pid_t workers[WORKERS];
        CHECK(fcntl(listener, F_SETFL, way ? O_NONBLOCK : 0) == 0);
        for (char index = 0; index < WORKERS; index++)
            workers[+index] = CHILD({
                int client;
                while ((client = accept(listener, NULL, NULL)) < 0)
                    await_input(listener, way == 2 ? EPOLLEXCLUSIVE : 0);
                CHECK(write(client, &index, 1) == 1);
                await_input(client, EPOLLET);
            });
        CHECK(close(listener) == 0 && usleep(20000) == 0);
        for (int index = 0; index < WORKERS; index++) {
            char worker;
            CHECK(read(clients[index] = dial(name), &worker, 1) == 1);
            seen |= 1 << worker;
        }
        CHECK(seen == (1 << WORKERS) - 1);
        for (int index = 0; index < WORKERS; index++) close(clients[index]);
        for (int index = 0; index < WORKERS; index++) EXITS(workers[index], 0);
        FAILS(connect(socket(AF_INET, SOCK_STREAM, 0), ADDRESS(name)), ECONNREFUSED);
    }
}

static int state_of(int socket) {
    struct tcp_info information;
    CHECK(getsockopt(socket, IPPROTO_TCP, TCP_INFO, &information,
                     &(socklen_t){sizeof information}) == 0);
    return information.tcpi_state;
}

static void a_connection_ends_with_its_last_holder(void) {
    struct sockaddr_in name;
    char text[8];
    int listener = listen_on_loopback(&name), client = dial(name),
        server = accept(listener, NULL, NULL);
    EXITS(CHILD(CHECK(write(server, "a", 1) == 1)), 0);
    CHECK(read(client, text, 8) == 1 && state_of(client) == TCP_ESTABLISHED);
    pid_t child = CHILD(CHECK(read(server, text, 8) == 1));
    CHECK(close(server) == 0 && write(client, "b", 1) == 1 && read(client, text, 8) == 0);
    CHECK(state_of(client) == TCP_CLOSE_WAIT && state_of(listener) == TCP_LISTEN);
    EXITS(child, 0);
}

static void advice_is_taken(void) {
    int stream = socket(AF_INET, SOCK_STREAM, 0), datagrams = socket(AF_INET, SOCK_DGRAM, 0), value;
    CHECK(setsockopt(stream, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int)) == 0);
    CHECK(setsockopt(datagrams, IPPROTO_IP, IP_RECVERR, &(int){1}, sizeof(int)) == 0);
    CHECK(setsockopt(stream, IPPROTO_IP, IP_TOS, &(int){0x10}, sizeof(int)) == 0);
    CHECK(getsockopt(stream, IPPROTO_IP, IP_TOS, &value, &(socklen_t){sizeof value}) == 0 &&
          value == 0x10);
    FAILS(setsockopt(datagrams, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int)), ENOPROTOOPT);
    FAILS(recv(datagrams, &value, 1, MSG_ERRQUEUE), EAGAIN);
    CHECK(ioctl(stream, TIOCOUTQ, &value) == 0 && value == 0 && sockatmark(stream) == 0);
}

static void the_loopback_is_described(void) {
    char name[IF_NAMESIZE];
    struct ifreq request = {.ifr_name = "lo"}, all[64];
    struct ifconf list = {sizeof all, {.ifcu_req = all}};
    int any = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(if_nametoindex("lo") == 1 && strcmp(if_indextoname(1, name), "lo") == 0);
    CHECK(if_nametoindex("absent") == 0 && errno == ENODEV);
    CHECK(ioctl(any, SIOCGIFFLAGS, &request) == 0 && request.ifr_flags & IFF_LOOPBACK);
    CHECK(ioctl(any, SIOCGIFNETMASK, &request) == 0);
    CHECK(((struct sockaddr_in *)&request.ifr_netmask)->sin_addr.s_addr == htonl(0xff000000));
    CHECK(ioctl(any, SIOCGIFCONF, &list) == 0 && list.ifc_len >= (int)sizeof request);
    CHECK(((struct sockaddr_in *)&all[0].ifr_addr)->sin_addr.s_addr == htonl(INADDR_LOOPBACK));

    struct ifaddrs *entry;
    CHECK(getifaddrs(&entry) == 0 && strcmp(if_nameindex()->if_name, "lo") == 0);
    while (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET)
        CHECK(entry = entry->ifa_next);
    CHECK(strcmp(entry->ifa_name, "lo") == 0 && entry->ifa_flags & IFF_LOOPBACK);
    CHECK(((struct sockaddr_in *)entry->ifa_addr)->sin_addr.s_addr == htonl(INADDR_LOOPBACK));
    CHECK(((struct sockaddr_in *)entry->ifa_netmask)->sin_addr.s_addr == htonl(0xff000000));

    struct addrinfo *found, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    CHECK(getaddrinfo("localhost", "80", &hints, &found) == 0);
    CHECK(((struct sockaddr_in *)found->ai_addr)->sin_addr.s_addr == htonl(INADDR_LOOPBACK));
}

int main(void) {
    RUN(every_worker_gets_a_client);
    RUN(a_connection_ends_with_its_last_holder);
    RUN(advice_is_taken);
    RUN(the_loopback_is_described);
}
