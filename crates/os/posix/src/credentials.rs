//! A thread's user and groups, which change by the rules of credentials(7).

use alloc::rc::Rc;
use alloc::vec::Vec;

use crate::errno::{EINVAL, EPERM, Result, require};

const ROOT: u32 = 0;
/// Asks that an id be left as it is.
const UNCHANGED: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// The supplementary groups, in order.
    pub groups: Rc<Vec<u32>>,
}

impl Credentials {
    pub fn is_privileged(&self) -> bool {
        self.user.effective == ROOT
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
