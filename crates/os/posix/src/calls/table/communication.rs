//! The calls about sockets, and other ways for processes to talk.

use super::*;
use crate::ipc::{mailboxes, queues, segments, semaphores};

calls! {
    "Sockets" {
        __NR_socket => plain(sockets::socket)
            "`AF_INET` with TCP or UDP, and `AF_UNIX` with `SOCK_STREAM`, `SOCK_DGRAM` or \
             `SOCK_SEQPACKET`. `AF_NETLINK` with `NETLINK_ROUTE` only lists links and addresses. \
             Other families are `EAFNOSUPPORT`.",
        __NR_socketpair => plain(sockets::socketpair),
        __NR_bind => plain(sockets::bind)
            "A Unix socket's name leads to it only from its own [sandbox](sandboxes.md).",
        __NR_listen => plain(sockets::listen),
        __NR_accept => plain(sockets::accept),
        __NR_accept4 => plain(sockets::accept4),
        __NR_connect => plain(sockets::connect),
        __NR_shutdown => plain(sockets::shutdown),
        __NR_getsockname => plain(sockets::getsockname),
        __NR_getpeername => plain(sockets::getpeername),
        __NR_sendto => plain(messages::sendto)
            "No `MSG_OOB` or `MSG_FASTOPEN`. `MSG_MORE` and `MSG_DONTROUTE` change nothing. A Unix \
             socket's message is shorter than 128 KiB.",
        __NR_sendmsg => plain(messages::sendmsg)
            "The control messages are `SCM_RIGHTS` and `SCM_CREDENTIALS`. At most 4,096 \
             descriptors are in flight at once (`ETOOMANYREFS`).",
        __NR_sendmmsg => plain(messages::sendmmsg),
        __NR_recvfrom => plain(messages::recvfrom)
            "No `MSG_OOB`, and `MSG_ERRQUEUE` finds nothing. `MSG_PEEK` sees 128 KiB at most, and \
             ignores `MSG_WAITALL`.",
        __NR_recvmsg => plain(messages::recvmsg),
        __NR_recvmmsg => plain(messages::recvmmsg) "An error after the first message is lost.",
        __NR_setsockopt => plain(options::setsockopt)
            "`SO_REUSEADDR`, `SO_BROADCAST`, `SO_KEEPALIVE`, `SO_RCVBUF`, `SO_SNDBUF`, \
             `SO_RCVTIMEO`, `SO_SNDTIMEO`, `SO_LINGER` (`close` never blocks), `SO_PASSCRED`, \
             `IP_TTL`, `TCP_NODELAY`, `TCP_KEEPIDLE`, `TCP_KEEPINTVL`, `TCP_KEEPCNT`. `TCP_CORK` \
             holds a partial segment back only while data is unacknowledged. Sockets that share an \
             address through `SO_REUSEPORT` share one queue and one set of options, and cannot \
             `connect`. Only remembered: `SO_PRIORITY`, `SO_OOBINLINE`, `IP_TOS`, `IP_RECVERR`, \
             `IP_MTU_DISCOVER`, `IP_BIND_ADDRESS_NO_PORT`, `TCP_QUICKACK`, `TCP_DEFER_ACCEPT`, \
             `TCP_NOTSENT_LOWAT`.",
        __NR_getsockopt => plain(options::getsockopt)
            "The same, and `SO_ERROR`, `SO_ACCEPTCONN`, `SO_TYPE`, `SO_DOMAIN`, `SO_PROTOCOL`, \
             `SO_PEERCRED`, `SO_RCVLOWAT`, `SO_SNDLOWAT`. `TCP_INFO` gives only the state.",
    }
    "System V IPC" {
        __NR_msgget => plain(queues::msgget)
            "A [sandbox](sandboxes.md) has its own objects, at most 1,024 of each kind (`ENOSPC`).",
        __NR_msgsnd => plain(queues::msgsnd)
            "A message is at most 8 KiB. A queue starts with room for 16 KiB.",
        __NR_msgrcv => plain(queues::msgrcv) "No `MSG_COPY`.",
        __NR_msgctl => plain(queues::msgctl),
        __NR_semget => plain(semaphores::semget) "At most 32,000 semaphores in a set.",
        __NR_semop => plain(semaphores::semop)
            "At most 500 operations. `SEM_UNDO` is by process, whatever `CLONE_SYSVSEM` says.",
        __NR_semtimedop => plain(semaphores::semtimedop),
        __NR_semctl => plain(semaphores::semctl),
        __NR_shmget => plain(segments::shmget) "No `SHM_HUGETLB`.",
        __NR_shmat => plain(segments::shmat) "No `SHM_EXEC`.",
        __NR_shmdt => plain(segments::shmdt),
        __NR_shmctl => plain(segments::shmctl)
            "Only `shmat` and `shmdt` set the times and `shm_lpid`; `fork` and `exit` do not.",
    }
    "POSIX message queues" {
        __NR_mq_open => plain(mailboxes::mq_open)
            "A sandbox has its own, at most 256 (`ENOSPC`). There is no `/dev/mqueue`, and no \
             `RLIMIT_MSGQUEUE`.",
        __NR_mq_unlink => plain(mailboxes::mq_unlink),
        __NR_mq_timedsend => plain(mailboxes::mq_timedsend),
        __NR_mq_timedreceive => plain(mailboxes::mq_timedreceive),
        __NR_mq_notify => plain(mailboxes::mq_notify) "No `SIGEV_THREAD`.",
        __NR_mq_getsetattr => plain(mailboxes::mq_getsetattr),
    }
}
