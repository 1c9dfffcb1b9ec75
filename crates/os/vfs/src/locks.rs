//! Advisory locks, with the rules of Linux's fcntl(2) and flock(2).

use alloc::vec::Vec;

use filesystem::{Error, Lock, LockFamily, LockKind};
use foldhash::fast::FixedState;
use gates::{Caller, Cross};
use hashbrown::HashMap;

use crate::namespace::{Namespace, Place};
use crate::{File, OpenFlags};

/// Of all owners together. An owner's neighbouring locks of one kind count as one.
pub const MAX_LOCKS_PER_FILE: usize = 4096;

/// Whose lock it is, which also says when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum LockOwner {
    /// A record lock of one of the caller's processes, in the caller's numbering. The caller gives
    /// it up when the process closes the file or ends.
    Process(u32),
    /// A record lock of the handle, which ends when that is closed.
    Handle,
    /// A lock of the handle on the whole file, as `flock` takes. Record locks do not see it.
    WholeFile,
}

/// A lock that is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Conflict {
    pub lock: Lock,
    /// Who holds it, if that is one of the caller's processes.
    pub process: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Process(Caller, u32),
    Handle(File, LockFamily),
}

impl Owner {
    fn new(caller: Caller, file: File, owner: LockOwner) -> Self {
        match owner {
            LockOwner::Process(id) => Self::Process(caller, id),
            LockOwner::Handle => Self::Handle(file, LockFamily::Record),
            LockOwner::WholeFile => Self::Handle(file, LockFamily::Whole),
        }
    }

    fn family(self) -> LockFamily {
        match self {
            Self::Process(..) => LockFamily::Record,
            Self::Handle(_, family) => family,
        }
    }
}

#[derive(Clone, Copy)]
struct Held {
    owner: Owner,
    lock: Lock,
}

/// One file's locks, in order of their starts. No two of one owner overlap.
#[derive(Default)]
pub(crate) struct FileLocks(Vec<Held>);

/// The files that are open and have been locked since they were opened.
pub(crate) type Locks = HashMap<Place, FileLocks, FixedState>;

impl FileLocks {
    /// The locks of `owner`'s family that are not its own.
    fn of_others(&self, owner: Owner) -> impl Iterator<Item = &Held> {
        self.0
            .iter()
            .filter(move |held| held.owner != owner && held.owner.family() == owner.family())
    }

    fn conflict(&self, owner: Owner, wanted: Lock) -> Option<&Held> {
        self.of_others(owner).find(|held| held.lock.excludes(wanted))
    }

    /// Makes room for [`Self::set`]. Giving up whole locks needs none.
    fn reserve(&mut self, owner: Owner, lock: Lock) -> Result<(), Error> {
        let splits = |held: &Held| {
            held.owner == owner && held.lock.start < lock.start && lock.end < held.lock.end
        };
        let added =
            usize::from(lock.kind != LockKind::Unlocked) + usize::from(self.0.iter().any(splits));
        if self.0.len() + added > MAX_LOCKS_PER_FILE {
            return Err(Error::NoLocks);
        }
        self.0.try_reserve(added).map_err(|_| Error::NoLocks)
    }

    /// Replaces what `owner` holds in the lock's range.
    fn set(&mut self, owner: Owner, wanted: Lock) {
        let (mut merged, mut above) = (wanted, None);
        self.0.retain_mut(|Held { owner: holder, lock }| {
            if *holder != owner || lock.end < wanted.start || wanted.end < lock.start {
                return true;
            }
            if lock.kind == wanted.kind {
                merged = merged.over(merged.start.min(lock.start)..merged.end.max(lock.end));
                return false;
            }
            if wanted.end < lock.end {
                above = Some(lock.over(wanted.end..lock.end));
            }
            lock.end = wanted.start;
            lock.start < lock.end
        });
        for lock in above.into_iter().chain((merged.kind != LockKind::Unlocked).then_some(merged)) {
            let position = self.0.partition_point(|held| held.lock.start <= lock.start);
            self.0.insert(position, Held { owner, lock });
        }
    }

    /// Shows `visit` each part of `lock` that nobody but `owner` may hold, and stops at an error.
    fn unshared_parts(
        &self,
        owner: Owner,
        lock: Lock,
        mut visit: impl FnMut(Lock) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut start = lock.start;
        for other in self.of_others(owner).filter(|held| held.lock.overlaps(lock)) {
            if start < other.lock.start {
                visit(lock.over(start..other.lock.start))?;
            }
            start = start.max(other.lock.end);
        }
        if start < lock.end { visit(lock.over(start..lock.end)) } else { Ok(()) }
    }
}

impl Namespace {
    pub fn lock(
        &mut self,
        caller: Caller,
        file: File,
        owner: LockOwner,
        lock: Lock,
    ) -> Result<(), Error> {
        let access = match lock.kind {
            _ if owner == LockOwner::WholeFile => OpenFlags::empty(),
            LockKind::Unlocked => OpenFlags::empty(),
            LockKind::Shared => OpenFlags::READ,
            LockKind::Exclusive => OpenFlags::WRITE,
        };
        let place = self.opened_for(caller, file, access)?.place;
        if !lock.is_valid() || owner == LockOwner::WholeFile && lock != Lock::whole(lock.kind) {
            return Err(Error::Invalid);
        }
        let owner = Owner::new(caller, file, owner);
        if lock.kind == LockKind::Unlocked {
            return self.unlock(place, owner, lock);
        }
        // flock(2): a conversion gives up the old lock first. Else two upgrades would wait for ever.
        if owner.family() == LockFamily::Whole && lock.kind == LockKind::Exclusive {
            let is_shared = |held: &Held| held.owner == owner && held.lock.kind == LockKind::Shared;
            if self.locks.get(&place).is_some_and(|locks| locks.0.iter().any(is_shared)) {
                self.unlock(place, owner, Lock::whole(LockKind::Unlocked))?;
            }
        }
        self.locks.try_reserve(1).map_err(|_| Error::NoLocks)?;
        let locks = self.locks.entry(place).or_default();
        if locks.conflict(owner, lock).is_some() {
            return Err(Error::WouldBlock);
        }
        locks.reserve(owner, lock)?;
        // With no conflict here, this is now the strongest lock that anyone has on its range.
        self.mounts[place.mount].provider.lock(place.node, owner.family(), lock)?;
        locks.set(owner, lock);
        Ok(())
    }

    pub fn find_lock(
        &self,
        caller: Caller,
        file: File,
        owner: LockOwner,
        lock: Lock,
    ) -> Result<Option<Conflict>, Error> {
        let place = self.opened_for(caller, file, OpenFlags::empty())?.place;
        if !lock.is_valid() || lock.kind == LockKind::Unlocked || owner == LockOwner::WholeFile {
            return Err(Error::Invalid);
        }
        let owner = Owner::new(caller, file, owner);
        if let Some(held) = self.locks.get(&place).and_then(|locks| locks.conflict(owner, lock)) {
            let process = match held.owner {
                Owner::Process(holder, id) if holder == caller => Some(id),
                _ => None,
            };
            return Ok(Some(Conflict { lock: held.lock, process }));
        }
        match self.provider(place).find_lock(place.node, lock)? {
            Some(found) if !found.is_valid() || !found.excludes(lock) => Err(Error::Io),
            found => Ok(found.map(|lock| Conflict { lock, process: None })),
        }
    }

    /// The lock ends here even if the provider reports an error.
    fn unlock(&mut self, place: Place, owner: Owner, lock: Lock) -> Result<(), Error> {
        let Some(locks) = self.locks.get_mut(&place) else { return Ok(()) };
        if !locks.0.iter().any(|held| held.owner == owner && held.lock.overlaps(lock)) {
            return Ok(());
        }
        locks.reserve(owner, lock)?;
        locks.set(owner, lock);
        let provider = &self.mounts[place.mount].provider;
        locks.unshared_parts(owner, lock, |part| provider.lock(place.node, owner.family(), part))
    }

    /// Ends the locks of a handle that is being closed.
    pub(crate) fn close_locks(&mut self, place: Place, file: File) -> Result<(), Error> {
        if !self.locks.contains_key(&place) {
            return Ok(());
        }
        let [records, whole] = [LockFamily::Record, LockFamily::Whole].map(|family| {
            self.unlock(place, Owner::Handle(file, family), Lock::whole(LockKind::Unlocked))
        });
        if self.locks.get(&place).is_some_and(|locks| locks.0.is_empty()) {
            self.locks.remove(&place);
        }
        records.and(whole)
    }
}

#[cfg(test)]
mod tests {
    use filesystem::LockKind::{Exclusive, Shared, Unlocked};

    use super::*;

    const BYTES: u64 = 24;

    fn owner(id: usize) -> Owner {
        Owner::Process(Caller::of_compartment(0), id as u32)
    }

    /// Also plays a provider, which must end up with the strongest lock on each byte.
    #[test]
    fn the_table_agrees_with_an_array_of_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut locks = FileLocks::default();
        let mut model = [[Unlocked; BYTES as usize]; 3];
        let mut forwarded = model[0];
        let bytes = |lock: Lock| lock.start as usize..lock.end as usize;
        for _ in 0..20_000 {
            let (id, start) = (random.usize(..model.len()), random.u64(..BYTES));
            let kind = [Unlocked, Unlocked, Shared, Exclusive][random.usize(..4)];
            let lock = Lock { kind, start, end: random.u64(start + 1..=BYTES) };
            let others = model.iter().enumerate().filter(|&(other, _)| other != id);
            let mut in_range = others.flat_map(|(_, kinds)| &kinds[bytes(lock)]);
            let refused = in_range.any(|&kind| Lock::whole(kind).excludes(lock));
            assert_eq!(locks.conflict(owner(id), lock).is_some(), refused);
            if refused {
                continue;
            }
            let capacity = locks.reserve(owner(id), lock).map(|()| locks.0.capacity()).unwrap();
            locks.set(owner(id), lock);
            assert_eq!(locks.0.capacity(), capacity);
            model[id][bytes(lock)].fill(kind);
            let mut forward = |part: Lock| {
                forwarded[bytes(part)].fill(kind);
                Ok(())
            };
            match kind {
                Unlocked => locks.unshared_parts(owner(id), lock, forward).unwrap(),
                _ => forward(lock).unwrap(),
            }

            let mut found = [[Unlocked; BYTES as usize]; 3];
            for held in &locks.0 {
                let id = (0..found.len()).find(|&id| owner(id) == held.owner).unwrap();
                found[id][bytes(held.lock)].fill(held.lock.kind);
            }
            assert_eq!(found, model);
            let runs = model.iter().flat_map(|kinds| kinds.chunk_by(|a, b| a == b));
            assert_eq!(locks.0.len(), runs.filter(|run| run[0] != Unlocked).count());
            for (byte, &kind) in forwarded.iter().enumerate() {
                assert_eq!(Some(kind as u8), model.iter().map(|kinds| kinds[byte] as u8).max());
            }
        }
    }

    #[test]
    fn a_full_table_refuses_more_and_still_lets_go() {
        let mut locks = FileLocks::default();
        let lock = |index: usize| Lock::whole(Shared).over(4 * index as u64..4 * index as u64 + 3);
        let all = (0..MAX_LOCKS_PER_FILE).map(|index| Held { owner: owner(0), lock: lock(index) });
        locks.0.extend(all);
        let unlocked = Lock::whole(Unlocked);
        assert_eq!(locks.reserve(owner(0), lock(MAX_LOCKS_PER_FILE)), Err(Error::NoLocks));
        assert_eq!(locks.reserve(owner(0), unlocked.over(1..2)), Err(Error::NoLocks));
        assert_eq!(locks.reserve(owner(0), unlocked), Ok(()));
    }
}
