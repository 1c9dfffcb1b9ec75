//! What ties a VM to the others: the memory that each pair shares, and the channels in it.

use std::collections::BTreeSet;
use std::ops::Range;

use abi::call::Rights;
use abi::layout::MAX_COMPARTMENTS;
use abi::link::{CHANNEL_BYTES, DOORS_BYTES, LINK_BYTES, link_address};
use abi::plan::{PUBLIC_KEY, RegionKind};
use profile::{Error, Isolation, OnFault, Profile, Vm};

use super::{Compartment, Region, SCHEDULER};

#[derive(Clone, Debug, Default)]
pub struct Ties {
    /// This VM's number.
    pub vm: usize,
    pub links: Vec<Link>,
    pub channels: Vec<Channel>,
}

#[derive(Clone, Debug)]
pub struct Link {
    pub name: String,
    pub vm: usize,
    pub memory: Range<u64>,
    pub needed: bool,
    pub timeout_ms: u64,
}

/// One end of the calls that one compartment makes to one component in another VM.
#[derive(Clone, Debug)]
pub struct Channel {
    /// Compartments, by name.
    pub caller: String,
    pub callee: String,
    pub component: String,
    pub is_caller: bool,
    /// The index of the compartment at this end, and an index past the VM's own for the other.
    pub home: usize,
    pub stranger: usize,
    pub link: usize,
    pub memory: u64,
    pub rank: usize,
    pub may_block: bool,
    pub carries_packets: bool,
    /// This end's exchange space, once the VM is laid out.
    pub exchange: u64,
}

/// A compartment: its VM's number, and its index there.
type Place = (usize, usize);

impl Ties {
    /// Those of each VM, given the profile of each.
    pub fn between(whole: &Profile, vms: &[Vm], parts: &[Profile]) -> Result<Vec<Self>, Error> {
        let mut all: Vec<_> = (0..vms.len()).map(|vm| Self::new(vms, vm)).collect();
        let places = parts
            .iter()
            .enumerate()
            .flat_map(|(vm, part)| (0..part.compartments.len()).map(move |index| (vm, index)));
        let places: Vec<Place> = places.collect();
        let at = |(vm, index): Place| &parts[vm].compartments[index];
        let members =
            |place| at(place).components.iter().map(|name| &whole.catalog.components[name]);
        let has_packets = |place| members(place).any(|it| it.rights.contains(Rights::PACKETS));
        let error =
            |place, key, message| whole.error_at(&["compartment", &at(place).name, key], message);

        for &caller in &places {
            let called: BTreeSet<_> = members(caller).flat_map(|member| &member.calls).collect();
            for name in called.into_iter().filter(|name| !whole.catalog.components[*name].per_vm) {
                let callee = places.iter().find(|&&place| at(place).components.contains(name));
                let callee = *callee.expect("each component that is called is placed");
                if callee.0 == caller.0 {
                    continue;
                }
                for end in [caller, callee] {
                    if at(end).on_fault == OnFault::Restart && at(end).isolation != Isolation::Ept {
                        let message = format!(
                            "`{}` cannot be restarted: calls pass between it and another VM",
                            at(end).name
                        );
                        return Err(error(end, "on-fault", message)
                            .help("give it `isolation = \"ept\"`, and its whole VM is rebooted"));
                    }
                }
                let alone = if at(callee).isolation == Isolation::Ept { callee } else { caller };
                let carries_packets = has_packets(caller) && has_packets(callee);
                if carries_packets && places.iter().filter(|&&it| has_packets(it)).count() > 2 {
                    let message =
                        "packets can pass between VMs only if no third compartment handles any";
                    return Err(error(alone, "isolation", message.into()));
                }

                let reached = whole.catalog.reachable_from(name);
                for (own, other) in [(caller, callee), (callee, caller)] {
                    let own_count = parts[own.0].compartments.len();
                    let channel = Channel {
                        caller: at(caller).name.clone(),
                        callee: at(callee).name.clone(),
                        component: name.clone(),
                        is_caller: own == caller,
                        home: own.1,
                        stranger: all[own.0].stranger(own_count, &at(other).name),
                        link: other.0 - usize::from(other.0 > own.0),
                        memory: 0,
                        rank: rank(whole, name),
                        may_block: reached.contains(SCHEDULER),
                        carries_packets,
                        exchange: 0,
                    };
                    all[own.0]
                        .add(channel)
                        .map_err(|message| error(alone, "isolation", message))?;
                }
            }
        }
        Ok(all)
    }

    fn new(vms: &[Vm], vm: usize) -> Self {
        let link = |(other, peer): (usize, &Vm)| {
            let start = link_address(vm, other);
            Link {
                name: peer.name.clone(),
                vm: other,
                memory: start..start + DOORS_BYTES,
                // The application's VM sets the clock.
                needed: other == 0,
                timeout_ms: peer.call_timeout.map_or(0, |timeout| timeout.as_millis() as u64),
            }
        };
        let links = vms.iter().enumerate().filter(|(other, _)| *other != vm).map(link).collect();
        Self { vm, links, channels: Vec::new() }
    }

    /// The index by which this VM knows a compartment of another.
    fn stranger(&self, own_count: usize, name: &str) -> usize {
        let known = self.channels.iter().find(|it| it.caller == name || it.callee == name);
        let next = || self.channels.iter().map(|it| it.stranger + 1).max().unwrap_or(own_count);
        known.map_or_else(next, |known| known.stranger)
    }

    /// Both VMs add their channels in one order, and so agree on where each lies.
    fn add(&mut self, channel: Channel) -> Result<(), String> {
        let link = &mut self.links[channel.link];
        let memory = link.memory.end;
        link.memory.end += CHANNEL_BYTES;
        link.needed |= channel.is_caller;
        if link.memory.end - link.memory.start > LINK_BYTES {
            let most = (LINK_BYTES - DOORS_BYTES) / CHANNEL_BYTES;
            return Err(format!(
                "two VMs can have at most {most} pairs of a calling compartment and a called component"
            ));
        }
        if channel.stranger >= MAX_COMPARTMENTS {
            return Err(format!("a VM can know of at most {MAX_COMPARTMENTS} compartments"));
        }
        self.channels.push(Channel { memory, ..channel });
        Ok(())
    }

    /// The shared memory. A channel is under the key of the compartment at this end of it.
    pub fn regions(&self, compartments: &[Compartment]) -> Vec<Region> {
        let region = |start, bytes, key, owner| Region {
            range: start..start + bytes,
            kind: RegionKind::Shared,
            key,
            owner,
        };
        let doors = self.links.iter().map(|it| {
            region(
                it.memory.start,
                DOORS_BYTES,
                PUBLIC_KEY as u8,
                format!("monitor and {}", it.name),
            )
        });
        let channels = self.channels.iter().map(|it| {
            let owner = format!("{} and {}", it.caller, it.callee);
            region(it.memory, CHANNEL_BYTES, compartments[it.home].key, owner)
        });
        doors.chain(channels).collect()
    }

    /// The channels with an end in a compartment, each with its index.
    pub fn of(&self, home: usize) -> impl Iterator<Item = (usize, &Channel)> + Clone {
        self.channels.iter().enumerate().filter(move |(_, it)| it.home == home)
    }

    /// Whether a compartment has a copy of the runtime.
    pub fn has_runtime(&self, home: usize) -> bool {
        self.of(home).next().is_some()
    }

    /// The other compartments that may have a call to serve, or a caller to release, while a thread
    /// of `home` waits for another VM.
    pub fn neighbours(&self, home: usize) -> BTreeSet<usize> {
        let Some(ceiling) = self.of(home).map(|(_, it)| it.rank).max() else { return [].into() };
        let served = self.channels.iter().filter(|it| !it.is_caller && it.home != home);
        served.filter(|it| it.rank < ceiling || it.may_block).map(|it| it.home).collect()
    }
}

/// Whatever a component depends on reaches fewer components than it does.
fn rank(whole: &Profile, name: &str) -> usize {
    let key = |name| (whole.catalog.reachable_from(name).len(), name);
    whole.components().filter(|other| key(&other.name) < key(name)).count()
}
