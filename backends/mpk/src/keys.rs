//! Shares out the sixteen protection keys, and computes each compartment's PKRU.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use abi::plan::{MONITOR_KEY, PUBLIC_KEY};
use backend::Isolation;

/// The keys that the CPU has.
pub const KEY_COUNT: u8 = 16;

const FIRST_FREE_KEY: u8 = MONITOR_KEY as u8 + 1;

/// PKRU's two bits for each key (Intel SDM volume 3, section 4.6.2).
const ACCESS_DISABLED: u32 = 1;
const WRITE_DISABLED: u32 = 2;

/// What the assignment needs to know of a compartment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tenant {
    pub isolation: Isolation,
    /// It may touch the application's memory.
    pub supervises: bool,
    /// It may touch the packet pool.
    pub packets: bool,
}

/// Calls between two compartments, by index, and how busy they are.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub caller: usize,
    pub callee: usize,
    pub weight: u32,
}

/// Who can reach an edge's exchange space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// No wall lies between the ends, so it has none.
    Unneeded,
    /// Whoever holds this key.
    Keyed(u8),
    /// No key is left. Each end has space under its own key, and the monitor copies between them.
    Relayed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys {
    /// One more than the highest key in use, or zero if the image has no walls and needs no keys.
    pub count: u8,
    /// The key of each compartment's statics and heap.
    pub own: Vec<u8>,
    pub pkru: Vec<u32>,
    pub shared_stack: u8,
    pub packets: u8,
    /// For each edge, in the order given.
    pub exchange: Vec<Exchange>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "this layout needs {needed} protection keys for its compartments, and only {available} are to be had"
)]
pub struct TooFewKeys {
    pub needed: usize,
    pub available: usize,
    /// The first compartment that is left without one, or the last that has a key of its own.
    pub compartment: usize,
}

/// The PKRU that opens `keys` for reading and writing, key 0 for reading, and nothing else.
pub fn pkru(keys: impl IntoIterator<Item = u8>) -> u32 {
    let closed = (0..KEY_COUNT).fold(0, |pkru, key| {
        pkru | if u64::from(key) == PUBLIC_KEY {
            WRITE_DISABLED
        } else {
            ACCESS_DISABLED | WRITE_DISABLED
        } << (2 * key)
    });
    keys.into_iter()
        .fold(closed, |pkru, key| pkru & !((ACCESS_DISABLED | WRITE_DISABLED) << (2 * key)))
}

/// The keys that each domain holds. A domain is named by its own key.
struct Holdings {
    held: BTreeMap<u8, BTreeSet<u8>>,
    next: u8,
}

impl Holdings {
    fn fresh(&mut self) -> u8 {
        self.next += 1;
        self.next - 1
    }

    fn grant(&mut self, key: u8, domains: impl IntoIterator<Item = u8>) -> u8 {
        for domain in domains {
            self.held.entry(domain).or_default().insert(key);
        }
        key
    }

    fn grant_fresh(&mut self, domains: impl IntoIterator<Item = u8>) -> u8 {
        let key = self.fresh();
        self.grant(key, domains)
    }

    /// A key that these domains hold and no other does.
    fn held_by_exactly(&self, domains: &BTreeSet<u8>) -> Option<u8> {
        let holders = |key: u8| {
            self.held.iter().filter(move |(_, held)| held.contains(&key)).map(|(domain, _)| domain)
        };
        (FIRST_FREE_KEY..self.next).find(|&key| holders(key).eq(domains))
    }
}

/// Assigns keys to `tenants`, of which the first is the application.
///
/// With `shared_exchange`, edges that would be left without a key share the last one.
pub fn assign(
    tenants: &[Tenant],
    edges: &[Traffic],
    shared_exchange: bool,
) -> Result<Keys, TooFewKeys> {
    if tenants.iter().all(|tenant| tenant.isolation == Isolation::None) {
        let (own, pkru) = (vec![0; tenants.len()], vec![0; tenants.len()]);
        let exchange = vec![Exchange::Unneeded; edges.len()];
        return Ok(Keys { count: 0, own, pkru, shared_stack: 0, packets: 0, exchange });
    }

    let mut holdings = Holdings { held: BTreeMap::new(), next: FIRST_FREE_KEY };
    let mut unwalled = None;
    let mut own_key = |tenant: &Tenant| {
        let key = match tenant.isolation {
            Isolation::None => *unwalled.get_or_insert_with(|| holdings.fresh()),
            _ => holdings.fresh(),
        };
        holdings.grant(key, [key])
    };
    let own: Vec<u8> = tenants.iter().map(&mut own_key).collect();
    let domains = |wanted: fn(&Tenant) -> bool| -> BTreeSet<u8> {
        tenants.iter().zip(&own).filter(|(tenant, _)| wanted(tenant)).map(|(_, &key)| key).collect()
    };
    holdings.grant(own[0], domains(|tenant| tenant.supervises));

    let mut key_for = |holders: BTreeSet<u8>| match holdings.held_by_exactly(&holders) {
        _ if holders.is_empty() => 0,
        Some(key) => key,
        None => holdings.grant_fresh(holders),
    };
    let shared_stack = key_for(domains(|tenant| tenant.isolation != Isolation::MpkSwitchedStack));
    let packets = key_for(domains(|tenant| tenant.packets));

    if holdings.next > KEY_COUNT {
        let last_walled = tenants.iter().rposition(|tenant| tenant.isolation != Isolation::None);
        return Err(TooFewKeys {
            needed: (holdings.next - FIRST_FREE_KEY).into(),
            available: (KEY_COUNT - FIRST_FREE_KEY).into(),
            compartment: own.iter().position(|&key| key >= KEY_COUNT).or(last_walled).unwrap_or(0),
        });
    }

    let exchange = assign_exchange(&mut holdings, &own, edges, shared_exchange);
    let pkru = own.iter().map(|domain| pkru(holdings.held[domain].iter().copied())).collect();
    Ok(Keys { count: holdings.next, own, pkru, shared_stack, packets, exchange })
}

/// Gives the keys that are left to the busiest pairs of domains.
fn assign_exchange(
    holdings: &mut Holdings,
    own: &[u8],
    edges: &[Traffic],
    shared_exchange: bool,
) -> Vec<Exchange> {
    let ends = |edge: &Traffic| BTreeSet::from([own[edge.caller], own[edge.callee]]);
    let mut weights = BTreeMap::<_, u32>::new();
    for edge in edges.iter().filter(|edge| ends(edge).len() == 2) {
        *weights.entry(ends(edge)).or_default() += edge.weight;
    }
    let mut pairs: Vec<_> = weights.into_iter().collect();
    pairs.sort_by_key(|&(_, weight)| Reverse(weight));

    let (mut keys, mut last_spent) = (BTreeMap::new(), None);
    for (pair, _) in pairs {
        let domains = pair.iter().copied();
        let key = match holdings.held_by_exactly(&pair) {
            Some(key) => Some(key),
            None if holdings.next < KEY_COUNT => {
                Some(*last_spent.insert(holdings.grant_fresh(domains)))
            }
            None => last_spent.filter(|_| shared_exchange).map(|key| holdings.grant(key, domains)),
        };
        keys.insert(pair, key.map_or(Exchange::Relayed, Exchange::Keyed));
    }
    edges.iter().map(|edge| keys.get(&ends(edge)).copied().unwrap_or(Exchange::Unneeded)).collect()
}
