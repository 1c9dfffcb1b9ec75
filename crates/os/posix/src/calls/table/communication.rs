//! The calls about sockets.

use super::*;

calls! {
    "Sockets" {
        __NR_socket => plain(sockets::socket)
            "`AF_INET` with TCP or UDP, and `AF_UNIX` with `SOCK_STREAM`. Other families are \
             `EAFNOSUPPORT`.",
        __NR_socketpair => plain(sockets::socketpair) "`AF_UNIX` with `SOCK_STREAM`.",
        __NR_bind => plain(sockets::bind)
            "A Unix socket's path is an empty regular file, which leads to it only inside the guest. \
             No automatic abstract names.",
        __NR_listen => plain(sockets::listen),
        __NR_accept => plain(sockets::accept),
        __NR_accept4 => plain(sockets::accept4),
        __NR_connect => plain(sockets::connect),
        __NR_shutdown => plain(sockets::shutdown),
        __NR_getsockname => plain(sockets::getsockname),
        __NR_getpeername => plain(sockets::getpeername),
        __NR_sendto => plain(sockets::sendto)
            "No `MSG_OOB` or `MSG_FASTOPEN`. `MSG_MORE` changes nothing.",
        __NR_sendmsg => plain(sockets::sendmsg) "No control messages.",
        __NR_recvfrom => plain(sockets::recvfrom)
            "No `MSG_OOB` or `MSG_ERRQUEUE`. `MSG_PEEK` sees 128 KiB at most, and ignores \
             `MSG_WAITALL`.",
        __NR_recvmsg => plain(sockets::recvmsg) "No control messages.",
        __NR_setsockopt => plain(options::setsockopt)
            "`SO_REUSEADDR`, `SO_BROADCAST`, `SO_KEEPALIVE`, `SO_RCVBUF`, `SO_SNDBUF`, \
             `SO_RCVTIMEO`, `SO_SNDTIMEO`, `SO_LINGER` (`close` never blocks), `IP_TTL`, \
             `TCP_NODELAY`, `TCP_KEEPIDLE`, `TCP_KEEPINTVL`, `TCP_KEEPCNT`. `TCP_CORK` holds a \
             partial segment back only while data is unacknowledged. Sockets that share an address \
             through `SO_REUSEPORT` share one queue and one set of options, and cannot `connect`.",
        __NR_getsockopt => plain(options::getsockopt)
            "The same, and `SO_ERROR`, `SO_ACCEPTCONN`, `SO_TYPE`, `SO_DOMAIN`, `SO_PROTOCOL`.",
    }
}
