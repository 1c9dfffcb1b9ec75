//! The options of a checkpoint or a package, as JSON. A field may be added, with a default, and never changed.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::str::FromStr;

use profile::{Address, Mount, MountKind, Network, Platform, Profile};
use serde::{Deserialize, Serialize};

use crate::checkpoint::carried;
use crate::folders::Folder;
use crate::options::{Accelerator, Options};

#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    platform: String,
    /// QEMU emulated the CPU, which then has features that the host's may lack.
    emulated: bool,
    memory_bytes: u64,
    arguments: Vec<Bytes>,
    environment: Vec<(Bytes, Bytes)>,
    network: Option<Addresses>,
    allow: Vec<String>,
    ports: Vec<String>,
    tap: Option<String>,
    mounts: Vec<Shown>,
}

#[derive(Serialize, Deserialize)]
struct Addresses {
    /// `None` if the launcher chose it.
    address: Option<String>,
    gateway: Option<Ipv4Addr>,
    dns: Option<Ipv4Addr>,
}

#[derive(Serialize, Deserialize)]
struct Shown {
    host: Bytes,
    guest: String,
    writable: bool,
    /// Its files are in the checkpoint, and `host` is only where they were.
    carried: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Bytes {
    Text(String),
    Other(Vec<u8>),
}

impl Bytes {
    fn of(value: impl AsRef<OsStr>) -> Self {
        let value = value.as_ref();
        value
            .to_str()
            .map_or_else(|| Self::Other(value.as_bytes().into()), |it| Self::Text(it.into()))
    }

    fn as_path(&self) -> &Path {
        match self {
            Self::Text(text) => text.as_ref(),
            Self::Other(bytes) => OsStr::from_bytes(bytes).as_ref(),
        }
    }

    fn into_os(self) -> OsString {
        match self {
            Self::Text(text) => text.into(),
            Self::Other(bytes) => OsString::from_vec(bytes),
        }
    }
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|cause| format!("its options hold `{text}`: {cause}"))
}

fn parse_all<T: FromStr<Err: Display>>(texts: &[String]) -> Result<Vec<T>, String> {
    texts.iter().map(|text| parse(text)).collect()
}

impl Description {
    /// `folders` are those of the mounts.
    pub fn new(options: &Options, folders: &[Folder]) -> Self {
        let emulated = || match options.accelerator {
            Some(chosen) => chosen == Accelerator::Tcg,
            None => crate::kvm_support().is_err(),
        };
        let mut description = Self::of(options);
        description.emulated = options.platform == Platform::Qemu && emulated();
        for (mount, folder) in description.mounts.iter_mut().zip(folders) {
            mount.host = Bytes::of(&folder.path);
            mount.carried = !mount.writable && carried::is_carried(&folder.path, &options.cache);
        }
        description
    }

    /// It says nothing of this machine but what `options` do.
    pub fn of(options: &Options) -> Self {
        let mounts = options.mounts.iter().map(|mount| Shown {
            host: Bytes::of(&mount.folder),
            guest: mount.guest.clone(),
            writable: mount.writable,
            carried: false,
        });
        let variables = options.environment.iter();
        Self {
            platform: options.platform.to_string(),
            emulated: false,
            memory_bytes: options.memory_bytes,
            arguments: options.arguments.iter().map(Bytes::of).collect(),
            environment: variables
                .map(|(name, value)| (Bytes::of(name), Bytes::of(value)))
                .collect(),
            network: options.network.map(|Network { address, gateway, dns }| Addresses {
                address: (address != Address::Default).then(|| address.to_string()),
                gateway,
                dns,
            }),
            allow: options.allow.iter().map(ToString::to_string).collect(),
            ports: options.ports.iter().map(ToString::to_string).collect(),
            tap: options.tap.clone(),
            mounts: mounts.collect(),
        }
    }

    /// The number and the folder of each mount whose files go in the checkpoint.
    pub fn carried(&self) -> impl Iterator<Item = (usize, &Path)> {
        let mounts = self.mounts.iter().enumerate().filter(|(_, mount)| mount.carried);
        mounts.map(|(number, mount)| (number, mount.host.as_path()))
    }

    /// The options, with no `images` yet. `cache` has the folders that were carried.
    pub fn parse(json: &[u8], cache: &Path) -> Result<Options, String> {
        let saved: Self = serde_json::from_slice(json)
            .map_err(|cause| format!("its options are malformed: {cause}"))?;
        saved.into_options(cache)
    }

    pub fn into_options(self, cache: &Path) -> Result<Options, String> {
        let network = self.network.map(|Addresses { address, gateway, dns }| {
            let address = address.map_or(Ok(Address::Default), |text| parse(&text));
            address.map(|address| Network { address, gateway, dns })
        });
        let mounts = self.mounts.into_iter().enumerate().map(|(number, mount)| Mount {
            guest: mount.guest,
            kind: MountKind::Host,
            folder: match mount.carried {
                true => carried::place(cache, number),
                false => mount.host.into_os().into(),
            },
            writable: mount.writable,
        });
        let variables = self.environment.into_iter();
        Ok(Options {
            cache: cache.into(),
            platform: parse(&self.platform)?,
            accelerator: self.emulated.then_some(Accelerator::Tcg),
            memory_bytes: self.memory_bytes,
            arguments: self.arguments.into_iter().map(Bytes::into_os).collect(),
            environment: variables.map(|(name, value)| (name.into_os(), value.into_os())).collect(),
            network: network.transpose()?,
            allow: parse_all(&self.allow)?,
            ports: parse_all(&self.ports)?,
            tap: self.tap,
            mounts: mounts.collect(),
            ..Options::from_profile(&Profile::default())
        })
    }
}
