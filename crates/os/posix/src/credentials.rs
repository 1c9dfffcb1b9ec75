//! A thread's user, groups and capabilities, which change by the rules of credentials(7).

use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use crate::errno::{EINVAL, EPERM, Result, require};

const ROOT: u32 = 0;
/// Asks that an id be left as it is.
pub const UNCHANGED: u32 = u32::MAX;

/// One of capabilities(7), as its bit.
#[derive(Clone, Copy)]
pub struct Capability(u64);

impl Capability {
    pub const KILL: Self = Self(1 << linux::CAP_KILL);
    pub const SET_GROUP: Self = Self(1 << linux::CAP_SETGID);
    pub const SET_USER: Self = Self(1 << linux::CAP_SETUID);
    pub const SET_CAPABILITIES: Self = Self(1 << linux::CAP_SETPCAP);
    pub const TRACE: Self = Self(1 << linux::CAP_SYS_PTRACE);
    pub const ADMINISTER: Self = Self(1 << linux::CAP_SYS_ADMIN);
    pub const NICE: Self = Self(1 << linux::CAP_SYS_NICE);
    pub const RESOURCES: Self = Self(1 << linux::CAP_SYS_RESOURCE);
}

pub const ALL_CAPABILITIES: u64 = (2 << linux::CAP_LAST_CAP) - 1;

#[derive(Clone, Copy)]
pub struct Capabilities {
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    /// `PR_SET_KEEPCAPS`.
    pub are_kept: bool,
}

impl Default for Capabilities {
    fn default() -> Self {
        let all = ALL_CAPABILITIES;
        Self { effective: all, permitted: all, inheritable: 0, bounding: all, are_kept: false }
    }
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// The ids of setfsuid(2) and setfsgid(2), which otherwise follow the effective ones.
    pub file_user: u32,
    pub file_group: u32,
    /// The supplementary groups, in order.
    pub groups: Rc<Vec<u32>>,
    pub capabilities: Capabilities,
    pub no_new_privileges: bool,
}

impl Credentials {
    pub fn is_privileged(&self) -> bool {
        self.user.effective == ROOT
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.effective & capability.0 != 0
    }

    /// kill(2).
    pub fn may_signal(&self, target: &Self) -> bool {
        let theirs = [target.user.real, target.user.saved];
        self.has(Capability::KILL)
            || theirs.contains(&self.user.real)
            || theirs.contains(&self.user.effective)
    }

    /// Whether every id of `target` is this one's real id, as prlimit(2) and ptrace(2) ask.
    pub fn owns(&self, target: &Self) -> bool {
        let matches = |own: Ids, it: Ids| [it.real, it.effective, it.saved] == [own.real; 3];
        matches(self.user, target.user) && matches(self.group, target.group)
    }

    /// Capabilities come and go with the id of root.
    pub fn set_user(&mut self, new: Ids) {
        let sets = &mut self.capabilities;
        if self.user.holds(ROOT) && !new.holds(ROOT) && !sets.are_kept {
            (sets.permitted, sets.effective) = (0, 0);
        }
        if (self.user.effective == ROOT) != (new.effective == ROOT) {
            sets.effective = if new.effective == ROOT { sets.permitted } else { 0 };
        }
        (self.user, self.file_user) = (new, new.effective);
    }

    pub fn set_group(&mut self, new: Ids) {
        (self.group, self.file_group) = (new, new.effective);
    }

    /// No file has capabilities, and its set-id bits count for nothing.
    pub fn adjust_for_exec(&mut self) {
        (self.user.saved, self.file_user) = (self.user.effective, self.user.effective);
        (self.group.saved, self.file_group) = (self.group.effective, self.group.effective);
        let sets = &mut self.capabilities;
        let is_root = [self.user.real, self.user.effective].contains(&ROOT);
        let gained = if is_root { sets.inheritable | sets.bounding } else { 0 };
        sets.permitted = if self.no_new_privileges { gained & sets.permitted } else { gained };
        sets.effective = if self.user.effective == ROOT { sets.permitted } else { 0 };
        sets.are_kept = false;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

/// `wanted`, which without privilege has to be one of `allowed`, or else `present` if it is unchanged.
fn choose(present: u32, wanted: u32, is_privileged: bool, allowed: &[u32]) -> Result<u32> {
    if wanted == UNCHANGED {
        return Ok(present);
    }
    require(is_privileged || allowed.contains(&wanted), EPERM).map(|()| wanted)
}

impl Ids {
    pub fn holds(self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }

    /// setuid(2) and setgid(2).
    pub fn with_one(self, id: u32, is_privileged: bool) -> Result<Self> {
        require(id != UNCHANGED, EINVAL)?;
        let effective = choose(self.effective, id, is_privileged, &[self.real, self.saved])?;
        Ok(if is_privileged {
            Self { real: id, effective, saved: id }
        } else {
            Self { effective, ..self }
        })
    }

    /// setreuid(2) and setregid(2).
    pub fn with_two(self, real: u32, effective: u32, is_privileged: bool) -> Result<Self> {
        choose(self.real, real, is_privileged, &[self.real, self.effective])?;
        let new = self.with_three([real, effective, UNCHANGED], is_privileged)?;
        let is_saved = real != UNCHANGED || ![UNCHANGED, self.real].contains(&effective);
        Ok(if is_saved { Self { saved: new.effective, ..new } } else { new })
    }

    /// setresuid(2) and setresgid(2).
    pub fn with_three(
        self,
        [real, effective, saved]: [u32; 3],
        is_privileged: bool,
    ) -> Result<Self> {
        let held = [self.real, self.effective, self.saved];
        Ok(Self {
            real: choose(self.real, real, is_privileged, &held)?,
            effective: choose(self.effective, effective, is_privileged, &held)?,
            saved: choose(self.saved, saved, is_privileged, &held)?,
        })
    }
}
