//! What a platform leaves to its host: checksums, the cutting of segments, and batches.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::{fs, thread};

use harness::{Guest, Link, Platform, has_io_uring};

use crate::echo;

const STREAM_BYTES: usize = 8 << 20;
/// The frames that the stream takes each way if none is longer than a wire's.
const WIRE_FRAMES: u64 = STREAM_BYTES as u64 / 1460;

fn echo_over(link: &Link) {
    let client = link.connect(echo::PORT).unwrap();
    let sent: Vec<u8> = (0..STREAM_BYTES as u32).map(|n| (n.wrapping_mul(n) >> 9) as u8).collect();
    let mut received = vec![0; STREAM_BYTES];
    thread::scope(|scope| {
        scope.spawn(|| (&client).write_all(&sent).unwrap());
        (&client).read_exact(&mut received).unwrap();
    });
    assert!(received == sent);
}

/// Has a stream echoed. Gives the frames each way, and whether the guest had a ring.
fn echo_stream(memory: &str) -> Option<([u64; 2], bool)> {
    let link = Link::new()?;
    let guest = echo::start(echo::server(Platform::Linux).on(&link).options(["--memory", memory]));
    echo_over(&link);
    Some((link.frames(), has_ring(&guest)))
}

fn has_ring(guest: &Guest) -> bool {
    let folders =
        guest.processes().into_iter().flat_map(|id| fs::read_dir(format!("/proc/{id}/fd")));
    let mut files = folders.flatten().flatten().flat_map(|entry| fs::read_link(entry.path()));
    files.any(|file| file.as_os_str() == "anon_inode:[io_uring]")
}

/// As a container's runtime does, for this thread and whatever it starts.
fn forbid_io_uring() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_io_uring_setup as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the call reads the program.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(result, 0);
}

#[test]
fn a_stream_crosses_in_large_frames_unless_the_machine_is_small() {
    let Some((frames, has_ring)) = echo_stream("256MiB") else { return };
    assert!(frames.iter().all(|&count| count < WIRE_FRAMES / 2), "{frames:?}");
    assert!(has_ring || !has_io_uring());
    let (frames, _) = echo_stream("32MiB").unwrap();
    assert!(frames.iter().all(|&count| count >= WIRE_FRAMES), "{frames:?}");
}

#[test]
fn without_io_uring_frames_still_cross() {
    let confined = thread::spawn(|| {
        forbid_io_uring();
        echo_stream("256MiB")
    });
    let Some((_, has_ring)) = confined.join().unwrap() else { return };
    assert!(!has_ring);
}

/// Whether the host may leave unfinished the checksums of what it sends the guest.
fn host_skips_checksums(link: &Link) -> bool {
    const ETHTOOL_GTXCSUM: u32 = 0x16;
    let (socket, mut value) = (link.namespace().tcp_socket().unwrap(), [ETHTOOL_GTXCSUM, 0]);
    // SAFETY: zeros are an `ifreq`, and the call fills the `ethtool_value` that it points to.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(Link::DEVICE.bytes()).for_each(|(to, it)| *to = it as _);
        request.ifr_ifru.ifru_data = value.as_mut_ptr().cast();
        assert_eq!(libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL, &mut request), 0);
    }
    value[1] != 0
}

#[test]
fn qemu_takes_over_checksums() {
    let Some(link) = Link::new() else { return };
    assert!(!host_skips_checksums(&link));
    let _guest = echo::start(echo::server(Platform::Qemu).on(&link));
    echo_over(&link);
    assert!(host_skips_checksums(&link));
}
