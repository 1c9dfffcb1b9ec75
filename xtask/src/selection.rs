//! The options with which a verb chooses its profile.

use image::Plan;
use profile::{Platform, Profile};

#[derive(Clone, clap::Args)]
pub struct Selection {
    /// A shipped profile's name, or a path [default: caisson.toml]
    #[arg(long, value_name = "NAME|PATH")]
    profile: Option<String>,
    /// Override one of the profile's keys, such as machine.memory=512MiB
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Replace the profile's platform
    #[arg(long, value_name = "qemu|linux|xen")]
    platform: Option<Platform>,
}

impl Selection {
    pub fn platform(&self) -> Option<Platform> {
        self.platform
    }

    pub fn names_a_profile(&self) -> bool {
        self.profile.is_some()
    }

    pub fn load(&self) -> Result<Profile, profile::Error> {
        self.load_with(&[])
    }

    /// Another profile, with the same overrides and platform.
    pub fn of(&self, profile: &str) -> Self {
        Self { profile: Some(profile.into()), ..self.clone() }
    }

    pub fn without_overrides(self) -> Self {
        Self { overrides: Vec::new(), ..self }
    }

    /// Like [`Self::load`], with `more` overrides after the user's.
    pub fn load_with(&self, more: &[String]) -> Result<Profile, profile::Error> {
        let overrides = [&self.overrides, more].concat();
        let mut profile = profile::load(crate::root(), self.profile.as_deref(), &overrides)?;
        profile.machine.platform = self.platform.unwrap_or(profile.machine.platform);
        Ok(profile)
    }

    /// Like [`Self::load`], for a verb that has a profile and a platform of its own.
    pub fn load_or(&self, profile: &str, platform: Platform) -> Result<Profile, profile::Error> {
        let chosen = self.profile.as_deref().or(Some(profile));
        let mut profile = profile::load(crate::root(), chosen, &self.overrides)?;
        profile.machine.platform = self.platform.unwrap_or(platform);
        Ok(profile)
    }
}

/// The plan of a profile that is valid, and keeps to the specifications that it asks to be held to.
pub fn plan(profile: &Profile) -> Result<Plan, profile::Error> {
    let plan = Plan::new(profile)?;
    spec::enforce(crate::root(), profile)?;
    Ok(plan)
}
