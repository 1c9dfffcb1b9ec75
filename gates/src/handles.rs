//! Names for a component's objects that other compartments can hold but not forge or share.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Cross;

/// The compartment that made a call. A gate gets it by taking it as its first parameter; it comes
/// from the trampoline, so a caller behind a wall cannot choose it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caller(u8);

impl Caller {
    /// The compartment that this code runs in.
    #[inline(always)]
    pub fn local() -> Self {
        Self::of_compartment(monitor::compartment().map_or(0, |own| own.index))
    }

    /// The compartment with this index in the plan. Tests use it to play a second caller.
    #[inline(always)]
    pub const fn of_compartment(index: u64) -> Self {
        Self(index as u8)
    }

    /// Below [`abi::layout::MAX_COMPARTMENTS`].
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

const INDEX_BITS: u32 = 24;
const GENERATION_BITS: u32 = 24;

/// A slot of a [`Handles`] table, that slot's generation, and the table's compartment's restart
/// count. Any bits make one; only the table says whether it names anything.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Cross,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct Handle(u64);

impl Handle {
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The slot. Slots are reused, so the indices of live handles stay small.
    pub const fn index(self) -> usize {
        (self.0 % (1 << INDEX_BITS)) as usize
    }

    fn first(index: usize) -> Self {
        Self(monitor::restarts() << (INDEX_BITS + GENERATION_BITS) | 1 << INDEX_BITS | index as u64)
    }

    fn successor(self) -> Self {
        let generation = ((1 << GENERATION_BITS) - 1) << INDEX_BITS;
        Self(self.0 & !generation | self.0.wrapping_add(1 << INDEX_BITS) & generation)
    }
}

struct Slot<T> {
    handle: Handle,
    state: State<T>,
}

enum State<T> {
    Live { owner: Caller, value: T },
    Free { next: Option<usize> },
}

/// Objects that callers name by [`Handle`]. A handle works only for the compartment that got it,
/// and only until its object is removed or the table's compartment restarts.
pub struct Handles<T> {
    slots: Vec<Slot<T>>,
    free: Option<usize>,
    live: usize,
    limit: usize,
}

impl<T> Handles<T> {
    /// A table of at most `limit` objects, which is at most 2^24.
    pub const fn new(limit: usize) -> Self {
        assert!(limit <= 1 << INDEX_BITS);
        Self { slots: Vec::new(), free: None, live: 0, limit }
    }

    pub fn len(&self) -> usize {
        self.live
    }

    pub fn is_empty(&self) -> bool {
        self.live == 0
    }

    /// Gives `value` back if the table or the heap is full.
    pub fn insert(&mut self, owner: Caller, value: T) -> Result<Handle, T> {
        let index = match self.free {
            Some(index) => index,
            None if self.slots.len() == self.limit || self.slots.try_reserve(1).is_err() => {
                return Err(value);
            }
            None => {
                let index = self.slots.len();
                self.slots
                    .push(Slot { handle: Handle::first(index), state: State::Free { next: None } });
                index
            }
        };
        let slot = &mut self.slots[index];
        if let State::Free { next } =
            core::mem::replace(&mut slot.state, State::Live { owner, value })
        {
            self.free = next;
        }
        self.live += 1;
        Ok(slot.handle)
    }

    #[inline]
    fn live(&self, handle: Handle) -> Option<(Caller, &T)> {
        match self.slots.get(handle.index())? {
            Slot { handle: current, state: State::Live { owner, value } } if *current == handle => {
                Some((*owner, value))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn owner(&self, handle: Handle) -> Option<Caller> {
        self.live(handle).map(|(owner, _)| owner)
    }

    /// The object, whoever owns it. Not for a handle that came through a gate.
    #[inline]
    pub fn at(&self, handle: Handle) -> Option<&T> {
        self.live(handle).map(|(_, value)| value)
    }

    #[inline]
    pub fn at_mut(&mut self, handle: Handle) -> Option<&mut T> {
        match self.slots.get_mut(handle.index())? {
            Slot { handle: current, state: State::Live { value, .. } } if *current == handle => {
                Some(value)
            }
            _ => None,
        }
    }

    #[inline]
    pub fn get(&self, caller: Caller, handle: Handle) -> Option<&T> {
        self.live(handle).filter(|&(owner, _)| owner == caller).map(|(_, value)| value)
    }

    #[inline]
    pub fn get_mut(&mut self, caller: Caller, handle: Handle) -> Option<&mut T> {
        self.get(caller, handle)?;
        self.at_mut(handle)
    }

    pub fn remove(&mut self, caller: Caller, handle: Handle) -> Option<T> {
        self.get(caller, handle)?;
        let free = State::Free { next: self.free.replace(handle.index()) };
        let slot = &mut self.slots[handle.index()];
        slot.handle = handle.successor();
        self.live -= 1;
        match core::mem::replace(&mut slot.state, free) {
            State::Live { value, .. } => Some(value),
            State::Free { .. } => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        self.slots.iter().filter_map(|slot| Some((slot.handle, self.at(slot.handle)?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Handle, &mut T)> {
        self.slots.iter_mut().filter_map(|slot| match &mut slot.state {
            State::Live { value, .. } => Some((slot.handle, value)),
            State::Free { .. } => None,
        })
    }
}
