//! Links to other domains: granted pages and an event channel for each pair.
//!
//! Dom0 writes each peer's domain id under [`PEERS`], where no other domain can. Each side then
//! makes a node that only that peer can read. The VM with the lower number owns the memory, and its
//! node is an [`Offer`]. A node vanishes with its domain, which is how the other side learns of that.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use abi::call::{Protection, bell};
use abi::layout::PAGE_BYTES;
use abi::plan::RegionKind;
use abi::xen::PEERS;
use spin::Mutex;

use super::events::Port;
use super::grants::{self, Access, Mapping};
use super::hypercall::Domain;
use super::{Xen, physical, store};
use crate::plan;
use crate::platform::Platform;
use crate::platform::x86::memory;
use crate::report::refuse;

/// Under a domain's own path, where it may write. The reader's VM number follows.
const NODES: &str = "data/caisson/link";
const VERSION: u32 = 1;

/// Written `VERSION FIRST_REFERENCE PAGES PORT`.
struct Offer {
    references: Range<u32>,
    port: u32,
}

impl Offer {
    fn text(&self) -> String {
        format!("{VERSION} {} {} {}", self.references.start, self.references.len(), self.port)
    }

    fn parse(text: &str) -> Option<Self> {
        let words: Option<Vec<u32>> = text.split(' ').map(|word| word.parse().ok()).collect();
        let [VERSION, first, pages, port] = words?[..] else { return None };
        Some(Self { references: first..first.checked_add(pages)?, port })
    }
}

enum Role {
    Owner {
        references: Range<u32>,
    },
    /// The owner's pages go at the physical addresses from `place` on.
    Guest {
        place: u64,
        mappings: Vec<Mapping>,
    },
}

/// How far things have come with the peer's present domain. They never go back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Named,
    Announced,
    Met,
    Gone,
}

struct Link {
    index: usize,
    /// This domain's own memory for the link. A guest sees it while it has no owner's.
    frames: Vec<u64>,
    role: Role,
    domain: Option<Domain>,
    stage: Stage,
    port: Option<Port>,
}

static LINKS: Mutex<Vec<Link>> = Mutex::new(Vec::new());

pub fn init() {
    for region in plan().regions.iter().filter(|region| region.kind == RegionKind::Shared) {
        let range = region.span.range();
        let mapped = memory::map(range.clone(), Protection::READ | Protection::WRITE, region.key);
        if mapped.and_then(|()| memory::populate(range)).is_err() {
            refuse(format_args!("the machine has too little memory for its links to other VMs"));
        }
    }
    *LINKS.lock() = (0..plan().links.len()).map(Link::new).collect();
    if !plan().links.is_empty() {
        store::watch(PEERS);
    }
}

/// Catches up with what xenstore says of each peer.
pub fn refresh() {
    for index in 0..plan().links.len() {
        if LINKS.lock()[index].part_if_gone() {
            crate::peers::lost(index);
        }
        LINKS.lock()[index].approach();
    }
}

#[inline]
pub fn kick(link: usize) {
    // A fault while the lock is held ends the run, and peers then learn of it from xenstore.
    if let Some(port) = LINKS.try_lock().and_then(|links| links.get(link)?.port) {
        port.notify();
    }
}

fn pages(index: usize) -> impl Iterator<Item = u64> {
    plan().links[index].memory.range().step_by(PAGE_BYTES as usize)
}

fn peer_node(domain: Domain) -> String {
    format!("/local/domain/{domain}/{NODES}/{}", plan().vm)
}

impl Link {
    fn new(index: usize) -> Self {
        let backed = |page| memory::physical(page).expect("shared regions tile a link");
        let frames: Vec<_> = pages(index).map(backed).collect();
        let role = if plan().vm < plan().links[index].vm {
            Role::Owner { references: grants::reserve(frames.len() as u32) }
        } else {
            Role::Guest { place: physical::reserve(frames.len() as u64), mappings: Vec::new() }
        };
        Self { index, frames, role, domain: None, stage: Stage::Gone, port: None }
    }

    /// Returns whether a domain that had the link's memory, or may have had it, has gone.
    fn part_if_gone(&mut self) -> bool {
        let named = store::number(&format!("{PEERS}/{}", plan().links[self.index].vm));
        let vanished =
            |domain| self.stage == Stage::Met && store::read(&peer_node(domain)).is_none();
        let gone = self.stage != Stage::Gone
            && (named != self.domain || self.domain.is_some_and(vanished));
        if gone {
            self.part();
        }
        if named != self.domain {
            self.domain.inspect(|&old| store::unwatch(&peer_node(old)));
            named.inspect(|&new| store::watch(&peer_node(new)));
            (self.domain, self.stage) = (named, named.map_or(Stage::Gone, |_| Stage::Named));
        }
        gone
    }

    fn part(&mut self) {
        self.stage = Stage::Gone;
        if let Some(port) = self.port.take() {
            port.close();
        }
        match &mut self.role {
            // What a dying domain still has mapped is revoked before the next one is granted it.
            Role::Owner { references } => references.clone().for_each(|it| _ = grants::revoke(it)),
            Role::Guest { mappings, .. } if mappings.is_empty() => {}
            Role::Guest { mappings, .. } => {
                memory::replace_frames(pages(self.index).zip(self.frames.iter().copied()));
                mappings.clear();
                let span = plan().links[self.index].memory;
                // SAFETY: the link is mapped and writable, and its users expect it to change.
                Xen::with_all_keys(|| unsafe {
                    (span.start as *mut u8).write_bytes(0, span.bytes() as usize);
                });
            }
        }
        crate::events::ring(bell::PEER);
    }

    fn approach(&mut self) {
        let Some(domain) = self.domain else { return };
        if self.stage == Stage::Named && self.announce(domain).is_some() {
            self.stage = Stage::Announced;
        }
        if self.stage == Stage::Announced
            && let Some(text) = store::read(&peer_node(domain))
        {
            self.stage =
                if self.accept(domain, &text).is_some() { Stage::Met } else { Stage::Gone };
            self.port.inspect(|port| port.notify());
            crate::events::ring(bell::PEER);
        }
    }

    fn announce(&mut self, domain: Domain) -> Option<()> {
        let mut text = format!("{VERSION}");
        if let Role::Owner { references } = &self.role {
            references.clone().all(grants::revoke).then_some(())?;
            let port = self.port.or_else(|| Port::offer(domain))?;
            self.port = Some(port);
            for (reference, &frame) in references.clone().zip(&self.frames) {
                grants::give(reference, domain, frame, Access::Write);
            }
            text = Offer { references: references.clone(), port: port.0 }.text();
        }
        let node = format!("{NODES}/{}", plan().links[self.index].vm);
        (store::write(&node, &text) && store::show(&node, store::number("domid")?, domain))
            .then_some(())
    }

    /// Xen checks that each reference and the port are the peer's, and were given to this domain.
    fn accept(&mut self, domain: Domain, text: &str) -> Option<()> {
        let Role::Guest { place, mappings } = &mut self.role else { return Some(()) };
        let offer = Offer::parse(text).filter(|it| it.references.len() == self.frames.len());
        let Some(offer) = offer else {
            let name = plan().links[self.index].name.as_str();
            let line = format_args!("caisson: the domain of {name} was built for another system");
            crate::report::say(abi::call::Stream::Error, line);
            return None;
        };
        let addresses = (*place..).step_by(PAGE_BYTES as usize);
        let map = |(reference, address)| Mapping::new(domain, reference, address);
        let mapped: Vec<_> = offer.references.zip(addresses).map(map).collect::<Option<_>>()?;
        self.port = Some(Port::connect(domain, offer.port)?);
        memory::replace_frames(pages(self.index).zip(mapped.iter().map(|it| it.address)));
        *mappings = mapped;
        Some(())
    }
}
