//! The seccomp filter that leaves the monitor its few calls, and compartments none.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use abi::folder::SET_ID_BITS;
use abi::layout::PAGE_BYTES;
use linux_raw_sys::general::{
    __NR_clock_gettime, __NR_clone, __NR_epoll_pwait2, __NR_exit_group, __NR_fcntl, __NR_getrandom,
    __NR_getrusage, __NR_io_uring_enter, __NR_ioctl, __NR_madvise, __NR_mmap, __NR_mprotect,
    __NR_munmap, __NR_pkey_mprotect, __NR_poll, __NR_prctl, __NR_pread64, __NR_read,
    __NR_restart_syscall, __NR_rt_sigreturn, __NR_seccomp, __NR_write,
};
use linux_raw_sys::ioctl::TUNSETOFFLOAD;
use linux_raw_sys::prctl::{PR_SET_NO_NEW_PRIVS, PR_SET_PDEATHSIG};
use linux_raw_sys::ptrace::{
    AUDIT_ARCH_X86_64, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET,
    SECCOMP_FILTER_FLAG_SPEC_ALLOW, SECCOMP_RET_ALLOW, SECCOMP_RET_TRAP, SECCOMP_SET_MODE_FILTER,
    seccomp_data, sock_filter, sock_fprog,
};
use zerocopy::IntoBytes;

use super::{Linux, batch, folders, host, objects, processes, tap};
use crate::platform::Platform;
use crate::spaces;

/// The calls that the monitor makes once compartments run, the most frequent first. A run with a network
/// or host folders has more, and so has an image that can fork.
const ALLOWED: [u32; 15] = [
    __NR_read,
    __NR_write,
    __NR_epoll_pwait2,
    __NR_rt_sigreturn,
    __NR_mmap,
    __NR_pkey_mprotect,
    __NR_mprotect,
    __NR_munmap,
    __NR_madvise,
    __NR_pread64,
    __NR_poll,
    __NR_clock_gettime,
    __NR_getrandom,
    __NR_restart_syscall,
    __NR_exit_group,
];

const TRAP: sock_filter = statement(BPF_RET, SECCOMP_RET_TRAP);
const ALLOW: sock_filter = statement(BPF_RET, SECCOMP_RET_ALLOW);

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn argument(index: usize) -> usize {
    offset_of!(seccomp_data, args) + index * size_of::<u64>()
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_ABS, offset as u32)
}

/// Skips `instructions` if the value loaded is `k`.
fn skip_if(k: u32, instructions: usize) -> sock_filter {
    sock_filter { jt: instructions as u8, ..statement(BPF_JMP | BPF_JEQ, k) }
}

/// Lets a call through if the low half of one of its arguments is one of `values`, and traps it if not.
fn only_with(number: u32, index: usize, values: &[u32]) -> impl Iterator<Item = sock_filter> {
    let matches = values.iter().enumerate().map(|(at, &value)| skip_if(value, values.len() - at));
    let head =
        [sock_filter { jf: values.len() as u8 + 3, ..skip_if(number, 0) }, load(argument(index))];
    head.into_iter().chain(matches).chain([TRAP, ALLOW])
}

fn filter(password: u64, has_folders: bool) -> Vec<sock_filter> {
    let (number, [low, high]) =
        (offset_of!(seccomp_data, nr), [password as u32, (password >> 32) as u32]);
    let mut program =
        Vec::from([load(offset_of!(seccomp_data, arch)), skip_if(AUDIT_ARCH_X86_64, 1), TRAP]);
    if spaces::can_fork() {
        // See `host::map_file`. Whatever fails one of these goes on to the usual check.
        let conditions = [(number, __NR_mmap), (argument(2) + 4, low), (argument(4) + 4, high)];
        for (left, (offset, k)) in (0..conditions.len() as u8).rev().zip(conditions) {
            program.extend([load(offset), sock_filter { jf: 2 * left + 1, ..skip_if(k, 0) }]);
        }
        program.push(ALLOW);
    }
    for (offset, k) in [(argument(5), low), (argument(5) + 4, high)] {
        program.extend([load(offset), skip_if(k, 1), TRAP]);
    }
    program.push(load(number));
    let mut allowed = ALLOWED.to_vec();
    if spaces::can_fork() {
        allowed.extend(processes::CALLS.iter().chain(&objects::CALLS).chain(&[__NR_getrusage]));
        program.extend(only_with(__NR_clone, 0, &processes::CLONE_FLAGS));
        program.extend(only_with(__NR_prctl, 0, &[PR_SET_PDEATHSIG]));
    } else if !crate::protected::tables().areas.is_empty() {
        allowed.extend(super::protected::CALLS);
    }
    if batch::is_available() {
        allowed.insert(0, __NR_io_uring_enter);
    }
    if tap::attached() {
        program.extend(only_with(__NR_ioctl, 1, &[TUNSETOFFLOAD]));
    }
    if has_folders {
        allowed.extend(folders::CALLS);
        for (number, mode) in folders::CALLS_WITH_MODES {
            let sets_id = sock_filter { jt: 1, ..statement(BPF_JMP | BPF_JSET, SET_ID_BITS) };
            let checks = [load(argument(mode)), sets_id, ALLOW, TRAP];
            program.push(sock_filter { jf: checks.len() as u8, ..skip_if(number, 0) });
            program.extend(checks);
        }
        program.extend(only_with(__NR_fcntl, 1, &folders::FCNTL_COMMANDS));
    }
    program.extend(
        allowed.iter().enumerate().map(|(index, &number)| skip_if(number, allowed.len() - index)),
    );
    program.extend([TRAP, ALLOW]);
    program
}

pub fn seal() {
    let mut password = 0u64;
    Linux::entropy(password.as_mut_bytes());
    // The top bit is cleared so that `mmap` never sees a negative offset.
    let password = (password >> 1) / PAGE_BYTES * PAGE_BYTES;
    host::PASSWORD.store(password, Relaxed);
    // SAFETY: the call takes no memory.
    host::require("no_new_privs", unsafe {
        host::call(__NR_prctl, [PR_SET_NO_NEW_PRIVS.into(), 1])
    });
    let mut program = filter(password, folders::confine());
    let program = sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // Side channels are outside the threat model, so the filter does not ask for their mitigations.
    let install = [
        SECCOMP_SET_MODE_FILTER.into(),
        SECCOMP_FILTER_FLAG_SPEC_ALLOW.into(),
        &raw const program as u64,
    ];
    // SAFETY: the call reads the program.
    host::require("a seccomp filter", unsafe { host::call(__NR_seccomp, install) });
}
