//! The calls about files and descriptors.

use super::*;

calls! {
    "Reading and writing" {
        __NR_read => plain(transfer::read),
        __NR_write => plain(transfer::write),
        __NR_readv => plain(transfer::readv),
        __NR_writev => plain(transfer::writev),
        __NR_pread64 => plain(transfer::pread64),
        __NR_pwrite64 => plain(transfer::pwrite64),
        __NR_preadv => plain(transfer::preadv),
        __NR_pwritev => plain(transfer::pwritev),
        __NR_preadv2 => plain(transfer::preadv2) "No `RWF_NOWAIT`.",
        __NR_pwritev2 => plain(transfer::pwritev2) "No `RWF_NOWAIT`.",
        __NR_lseek => plain(transfer::lseek) "In a host or embedded folder, `SEEK_HOLE` finds only the end of the file.",
        __NR_sendfile => plain(transfer::sendfile),
        __NR_copy_file_range => plain(splicing::copy_file_range) "At most 16 MiB a call.",
        __NR_splice => plain(splicing::splice) "It copies, at most 128 KiB a call.",
        __NR_tee => plain(splicing::tee) "It copies, at most 128 KiB a call.",
        __NR_vmsplice => plain(splicing::vmsplice) "It copies.",
    }
    "Descriptors" {
        __NR_close => plain(descriptors::close),
        __NR_close_range => plain(descriptors::close_range),
        __NR_dup => plain(descriptors::dup),
        __NR_dup2 => plain(descriptors::dup2),
        __NR_dup3 => plain(descriptors::dup3),
        __NR_pipe => plain(descriptors::pipe),
        __NR_pipe2 => plain(descriptors::pipe2) "No `O_DIRECT`.",
        __NR_eventfd => plain(descriptors::eventfd),
        __NR_eventfd2 => plain(descriptors::eventfd2),
        __NR_fcntl => plain(descriptors::fcntl)
            "Duplication, flags, pipe sizes, record locks with their `F_OFD_*` forms, owners and \
             seals. No leases, `F_NOTIFY`, `F_SETSIG`, `F_OWNER_TID` or `F_SEAL_WRITE`.",
        __NR_flock => plain(locks::flock) "Only on what a file system holds, as with record locks.",
        __NR_ioctl => plain(descriptors::ioctl)
            "`FIONBIO`, `FIONREAD`, `FIOCLEX`, `FIONCLEX`, `FIOASYNC`, the requests that describe \
             network interfaces, and those of [terminals](files.md#terminals).",
    }
    "Paths" {
        __NR_open => plain(paths::open),
        __NR_creat => plain(paths::creat),
        __NR_openat => plain(paths::openat)
            "No `O_TMPFILE` in a host folder. `O_DIRECT` and `O_NOATIME` change nothing.",
        __NR_memfd_create => plain(paths::memfd_create) "No `MFD_HUGETLB`.",
        __NR_mknod => plain(paths::mknod),
        __NR_mknodat => plain(paths::mknodat)
            "No block devices. In a host folder, only regular files.",
        __NR_umask => plain(paths::umask),
        __NR_mkdir => plain(paths::mkdir),
        __NR_mkdirat => plain(paths::mkdirat),
        __NR_rmdir => plain(paths::rmdir),
        __NR_unlink => plain(paths::unlink),
        __NR_unlinkat => plain(paths::unlinkat),
        __NR_rename => plain(paths::rename),
        __NR_renameat => plain(paths::renameat),
        __NR_renameat2 => plain(paths::renameat2)
            "No `RENAME_WHITEOUT`, nor `RENAME_EXCHANGE` in a host folder.",
        __NR_link => plain(paths::link),
        __NR_linkat => plain(paths::linkat),
        __NR_symlink => plain(paths::symlink),
        __NR_symlinkat => plain(paths::symlinkat),
        __NR_readlink => plain(paths::readlink),
        __NR_readlinkat => plain(paths::readlinkat),
        __NR_chdir => plain(directories::chdir),
        __NR_fchdir => plain(directories::fchdir),
        __NR_getcwd => plain(directories::getcwd),
        __NR_getdents64 => plain(directories::getdents64),
        __NR_getdents => plain(directories::getdents),
    }
    "File status" {
        __NR_stat => plain(status::stat),
        __NR_lstat => plain(status::lstat),
        __NR_fstat => plain(status::fstat),
        __NR_newfstatat => plain(status::newfstatat),
        __NR_statx => plain(status::statx) "No time of birth.",
        __NR_access => plain(status::access),
        __NR_faccessat => plain(status::faccessat),
        __NR_faccessat2 => plain(status::faccessat2),
        __NR_statfs => plain(status::statfs),
        __NR_fstatfs => plain(status::fstatfs),
        __NR_chmod => plain(status::chmod),
        __NR_fchmod => plain(status::fchmod),
        __NR_fchmodat => plain(status::fchmodat),
        __NR_fchmodat2 => plain(status::fchmodat2),
        __NR_chown => plain(status::chown),
        __NR_lchown => plain(status::lchown),
        __NR_fchown => plain(status::fchown),
        __NR_fchownat => plain(status::fchownat),
        __NR_utime => plain(status::utime),
        __NR_utimes => plain(status::utimes),
        __NR_futimesat => plain(status::futimesat),
        __NR_utimensat => plain(status::utimensat),
        __NR_truncate => plain(storage::truncate),
        __NR_ftruncate => plain(storage::ftruncate),
        __NR_fallocate => plain(storage::fallocate) "Only `FALLOC_FL_KEEP_SIZE`.",
        __NR_fsync => plain(storage::fsync),
        __NR_fdatasync => plain(storage::fsync),
        __NR_sync_file_range => plain(storage::sync_file_range) "It covers the whole file.",
        __NR_sync => plain(storage::sync) "Only files that are still open or mapped.",
        __NR_syncfs => plain(storage::syncfs) "Only files that are still open or mapped.",
        __NR_readahead => inert(storage::readahead) "The advice is checked and not used.",
        __NR_fadvise64 => inert(storage::fadvise64) "The advice is checked and not used.",
    }
    "Extended attributes" {
        __NR_setxattr => plain(attributes::setxattr) "Only for files in memory. No access control lists.",
        __NR_lsetxattr => plain(attributes::lsetxattr),
        __NR_fsetxattr => plain(attributes::fsetxattr),
        __NR_getxattr => plain(attributes::getxattr),
        __NR_lgetxattr => plain(attributes::lgetxattr),
        __NR_fgetxattr => plain(attributes::fgetxattr),
        __NR_listxattr => plain(attributes::listxattr),
        __NR_llistxattr => plain(attributes::llistxattr),
        __NR_flistxattr => plain(attributes::flistxattr),
        __NR_removexattr => plain(attributes::removexattr),
        __NR_lremovexattr => plain(attributes::lremovexattr),
        __NR_fremovexattr => plain(attributes::fremovexattr),
    }
    "Waiting for descriptors" {
        __NR_epoll_create => plain(polling::epoll_create),
        __NR_epoll_create1 => plain(polling::epoll_create1),
        __NR_epoll_ctl => plain(polling::epoll_ctl)
            "Sets nest one deep. `EPOLLEXCLUSIVE` wakes every waiter.",
        __NR_epoll_wait => plain(polling::epoll_wait),
        __NR_epoll_pwait => plain(polling::epoll_pwait),
        __NR_epoll_pwait2 => plain(polling::epoll_pwait2),
        __NR_poll => plain(polling::poll),
        __NR_ppoll => plain(polling::ppoll),
        __NR_select => plain(polling::select) "No descriptor is ever exceptional.",
        __NR_pselect6 => plain(polling::pselect6),
    }
}
