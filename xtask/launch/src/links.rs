//! The memory that each two VMs share, and the doorbells between them. They outlast a reboot.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use abi::link::LINK_BYTES;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{self, MemfdFlags, SealFlags};

struct Pair {
    memory: OwnedFd,
    /// What wakes the VM with the lower number, and what wakes the other.
    doorbells: [OwnedFd; 2],
}

/// One VM's side of a link.
#[derive(Clone, Copy)]
pub(crate) struct End<'a> {
    pub peer: usize,
    pub memory: BorrowedFd<'a>,
    pub wakes_peer: BorrowedFd<'a>,
    pub wakes_self: BorrowedFd<'a>,
}

pub(crate) struct Links(BTreeMap<[usize; 2], Pair>);

impl Links {
    pub fn new(vm_count: usize) -> io::Result<Self> {
        let pairs = (0..vm_count).flat_map(|high| (0..high).map(move |low| [low, high]));
        pairs.map(|vms| Ok((vms, Pair::new()?))).collect::<Result<_, _>>().map(Self)
    }

    /// The links of a VM that is about to start, in the order of its peers.
    pub fn ends(&self, vm: usize) -> Vec<End<'_>> {
        let ends = self.0.iter().filter_map(|(vms, pair)| {
            let side = vms.iter().position(|&each| each == vm)?;
            // An earlier life may have filled a counter, which would then take no more rings.
            for doorbell in &pair.doorbells {
                let _ = rustix::io::read(doorbell, &mut [0; size_of::<u64>()]);
            }
            // That may have taken a ring from the peer.
            let _ = rustix::io::write(&pair.doorbells[1 - side], &1_u64.to_ne_bytes());
            Some(End {
                peer: vms[1 - side],
                memory: pair.memory.as_fd(),
                wakes_peer: pair.doorbells[1 - side].as_fd(),
                wakes_self: pair.doorbells[side].as_fd(),
            })
        });
        ends.collect()
    }
}

impl Pair {
    fn new() -> io::Result<Self> {
        let memory =
            fs::memfd_create("caisson-link", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&memory, LINK_BYTES)?;
        // Shrinking it would give the peer SIGBUS, and a further seal could keep a new life out.
        fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let doorbell = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self { memory, doorbells: [doorbell()?, doorbell()?] })
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rustix::io::{Errno, write};

    use super::*;

    #[test]
    fn each_pair_has_its_own_memory_and_crossed_doorbells() {
        let links = Links::new(4).unwrap();
        let (first, second) = (links.ends(0), links.ends(2));
        assert_eq!(Vec::from_iter(second.iter().map(|end| end.peer)), [0, 1, 3]);
        let (there, back) = (first[1], second[0]);
        assert_eq!(
            [there.memory, there.wakes_peer, there.wakes_self].map(|it| it.as_raw_fd()),
            [back.memory, back.wakes_self, back.wakes_peer].map(|it| it.as_raw_fd())
        );
        assert_ne!(first[0].memory.as_raw_fd(), there.memory.as_raw_fd());
        assert!(Links::new(1).unwrap().ends(0).is_empty());
    }

    #[test]
    fn a_peer_cannot_resize_the_memory_or_leave_a_doorbell_jammed() {
        let links = Links::new(2).unwrap();
        let end = links.ends(1)[0];
        assert_eq!(fs::ftruncate(end.memory, 0), Err(Errno::PERM));
        assert_eq!(fs::fcntl_add_seals(end.memory, SealFlags::FUTURE_WRITE), Err(Errno::PERM));

        let ring = || write(end.wakes_self, &1_u64.to_ne_bytes());
        write(end.wakes_self, &(u64::MAX - 1).to_ne_bytes()).unwrap();
        assert_eq!(ring(), Err(Errno::AGAIN));
        links.ends(1);
        ring().unwrap();
    }
}
