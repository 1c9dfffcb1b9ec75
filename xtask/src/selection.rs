//! The options with which a verb chooses its profile.

use profile::{Platform, Profile};

#[derive(clap::Args)]
pub struct Selection {
    /// A shipped profile's name, or a path [default: caisson.toml]
    #[arg(long, value_name = "NAME|PATH")]
    profile: Option<String>,
    /// Override one of the profile's keys, such as machine.memory=512MiB
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Replace the profile's platform
    #[arg(long, value_name = "qemu|linux")]
    platform: Option<Platform>,
}

impl Selection {
    pub fn platform(&self) -> Option<Platform> {
        self.platform
    }

    pub fn load(&self) -> Result<Profile, profile::Error> {
        self.load_with(&[])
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
