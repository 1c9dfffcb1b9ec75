//! Holds layouts against components' specifications, and plans layouts that meet them.
//!
//! A manifest's claims are taken as written here, since no image links until [`verify`] has held them
//! against the code. What a manifest leaves out is derived by a [`Survey`] of its dependency tree.
#![forbid(unsafe_code)]

mod breach;
mod colouring;
mod hardening;
pub mod planner;
mod sharing;
mod survey;
pub mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use abi::call::Rights;
pub use breach::{Breach, Clause, summary};
pub use hardening::assumption;
use profile::{Callee, Calls, Component, Device, Error, Profile, Reach, Requirements};
use serde::Serialize;
pub use survey::Survey;

/// What a component may do if it is hijacked, and what it requires of those that share with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Spec {
    pub reads: Reach,
    pub writes: Reach,
    pub calls: Calls,
    pub devices: BTreeSet<Device>,
    /// Its gates, if its manifest lists them.
    pub api: Option<BTreeSet<String>>,
    pub requires: Requirements,
    /// What made the derived parts pessimistic.
    pub hazard: Option<String>,
    /// The memory that it uses when it works as it was meant to.
    #[serde(skip)]
    intended_reach: Reach,
    #[serde(skip)]
    intended_calls: BTreeSet<Callee>,
    #[serde(skip)]
    has_c: bool,
    /// It holds the key of the application's memory.
    #[serde(skip)]
    supervises: bool,
}

impl Spec {
    /// Fills in what the manifest leaves out. `hazard` is why the component may not be memory-safe.
    fn new(component: &Component, hazard: Option<String>) -> Self {
        let Component { claims, rights, calls, .. } = component;
        let intended_reach =
            if rights.contains(Rights::PACKETS) { Reach::Shared } else { Reach::Own };
        let whole = |name: &String| Callee { component: name.clone(), gate: None };
        let intended_calls: BTreeSet<_> = calls.iter().map(whole).collect();
        let (reach, calls) = match hazard {
            Some(_) => (Reach::Anything, Calls::Anything),
            None => (intended_reach, Calls::Only(intended_calls.clone())),
        };
        Self {
            reads: claims.reads.unwrap_or(reach),
            writes: claims.writes.unwrap_or(reach),
            calls: claims.calls.clone().unwrap_or(calls),
            devices: claims.devices.clone().unwrap_or_else(|| Device::given_by(*rights)),
            api: claims.api.clone(),
            requires: claims.requires.clone(),
            hazard,
            intended_reach,
            intended_calls,
            has_c: component.has_c(),
            supervises: rights.contains(Rights::SUPERVISE),
        }
    }
}

/// What a manifest alone shows that puts a component beyond Rust's checks.
fn declared_hazard(component: &Component) -> Option<String> {
    let name = &component.name;
    if component.has_c() {
        return Some(format!("`{name}` holds C"));
    }
    let supervises = component.rights.contains(Rights::SUPERVISE);
    supervises.then(|| format!("`{name}` has the right `supervise`, over the application's memory"))
}

/// The specification of each component in an image, before any hardening.
#[derive(Clone, Debug, Serialize)]
pub struct Specs(BTreeMap<String, Spec>);

impl Specs {
    /// Valid for any layout of the same components. It runs Cargo only if a manifest leaves something
    /// to be derived, and something has changed since it last did.
    pub fn of(root: &Path, profile: &Profile) -> Result<Self, Error> {
        let is_open = |it: &Component| {
            let claims = &it.claims;
            let is_whole =
                claims.reads.is_some() && claims.writes.is_some() && claims.calls.is_some();
            !is_whole && declared_hazard(it).is_none()
        };
        let open: Vec<_> = profile.components().filter(|it| is_open(it)).collect();
        let survey = match open[..] {
            [] => Survey::default(),
            [first, ..] => Survey::of_image(root, profile, &open).map_err(|cause| {
                let error =
                    Error::new(format!("cannot derive the specification of `{}`", first.name));
                format!("{cause:#}").lines().fold(error, Error::help)
            })?,
        };
        let spec = |it: &Component| {
            let hazard = declared_hazard(it).or_else(|| survey.hazard(&it.name).map(str::to_owned));
            (it.name.clone(), Spec::new(it, hazard))
        };
        Ok(Self(profile.components().map(spec).collect()))
    }

    pub fn get(&self, component: &str) -> Option<&Spec> {
        self.0.get(component)
    }

    /// The requirements that the walls and hardening of `profile` leave unmet.
    pub fn broken(&self, profile: &Profile) -> Vec<Breach> {
        let tenants = sharing::tenants(self, profile);
        let mut breaches = BTreeSet::new();
        for owner in tenants.iter().filter(|it| it.spec.requires != Requirements::default()) {
            breaches.extend(tenants.iter().flat_map(|other| owner.suffers(other, &tenants)));
        }
        breaches.into_iter().collect()
    }
}

/// The requirements that `profile` breaks. Nothing is derived if no component has any.
pub fn breaches(root: &Path, profile: &Profile) -> Result<Vec<Breach>, Error> {
    // A further VM brings a scheduler, whether or not the profile has one.
    let is_easy = |it: &Component| it.claims.requires == Requirements::default();
    if profile.components().all(is_easy) && profile.vms().len() == 1 {
        return Ok(Vec::new());
    }
    Ok(Specs::of(root, profile)?.broken(profile))
}

/// Refuses a `strict` profile that breaks a requirement.
pub fn enforce(root: &Path, profile: &Profile) -> Result<(), Error> {
    let broken = if profile.strict { breaches(root, profile)? } else { Vec::new() };
    if broken.is_empty() {
        return Ok(());
    }
    let error = profile.error_at(&["spec", "strict"], "this layout breaks a requirement");
    Err(summary(&broken).into_iter().fold(error, Error::help).help(ADVICE))
}

/// What to do about a breach.
pub const ADVICE: &str =
    "`plan` finds the walls or the hardening that would meet every requirement";
