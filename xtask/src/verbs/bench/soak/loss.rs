//! Loses frames at random between an image and its clients, and counts them.
//!
//! Many kernels lack netem, and a frame that is dropped as it leaves is no loss: Linux tells its TCP,
//! which sends it again at once. So the TAP device is bridged to a pair of veth devices, and each
//! port of the bridge drops frames as they arrive, by a classic BPF filter.

use std::io;
use std::process::Command;

use serde_json::Value;

use super::super::guest::{SUBNET, TAP};
use super::super::server::Server;
use super::super::unexpected;
use crate::host;

pub const PERCENT: f64 = 1.0;
/// The bridge's port for frames from the clients.
const CLIENTS: &str = "clients0";
/// Each way, and the port at which its frames arrive.
pub const WAYS: [(&str, &str); 2] = [("to the image", CLIENTS), ("from the image", TAP)];

/// Linux's `SKF_AD_OFF + SKF_AD_RANDOM`, at which a filter loads a random word.
const RANDOM_WORD: u32 = 0xffff_f000 + 56;
const TC_ACT_OK: u32 = 0;
const TC_ACT_SHOT: u32 = 2;

#[derive(Clone, Copy, Default)]
pub struct Frames {
    pub sent: u64,
    pub lost: u64,
}

impl Frames {
    pub fn since(self, earlier: Self) -> Self {
        Self { sent: self.sent - earlier.sent, lost: self.lost - earlier.lost }
    }
}

pub fn begin(server: &Server) -> io::Result<()> {
    let (host, guest, prefix) = (SUBNET.host, SUBNET.guest, SUBNET.prefix);
    let bound = (f64::from(u32::MAX) * PERCENT / 100.0) as u32;
    // Load a random word, and drop the frame unless that is at least `bound`.
    let filter =
        format!("4,32 0 0 {RANDOM_WORD},53 1 0 {bound},6 0 0 {TC_ACT_SHOT},6 0 0 {TC_ACT_OK}");
    // The image may know the host's address already, so that moves with its hardware address.
    let hardware = report(server, &format!("ip -json link show dev {TAP}"))?;
    let hardware = hardware["address"].as_str().unwrap_or_default();
    let script = format!(
        "ip address flush dev {TAP}
         ip link set dev {TAP} address 02:00:00:00:00:01
         ip link add name bridge0 up type bridge
         ip link add name host0 address {hardware} up type veth peer name {CLIENTS}
         ip address add {host}/{prefix} dev host0
         for port in {TAP} {CLIENTS}; do
             tc qdisc add dev $port ingress
             tc filter add dev $port ingress bpf direct-action bytecode '{filter}'
             ip link set dev $port master bridge0 up
         done
         ip route get {guest} | grep -q host0"
    );
    shell(server, &script).map(drop)
}

/// The kernel's counts for each of [`WAYS`]. A frame that is not yet cut into segments counts as one.
pub fn count(server: &Server) -> io::Result<[Frames; 2]> {
    let [to, from] = WAYS.map(|(_, port)| {
        let link = report(server, &format!("ip -stats -json link show dev {port}"))?;
        let queue = report(server, &format!("tc -stats -json qdisc show dev {port} ingress"))?;
        let counts = link["stats64"]["rx"]["packets"].as_u64().zip(queue["drops"].as_u64());
        let frames = counts.map(|(sent, lost)| Frames { sent, lost });
        frames.ok_or_else(|| unexpected("counts of frames", &format!("{link} {queue}")))
    });
    Ok([to?, from?])
}

fn report(server: &Server, command: &str) -> io::Result<Value> {
    let list: Vec<Value> = serde_json::from_str(&shell(server, command)?)?;
    Ok(list.into_iter().next().unwrap_or_default())
}

fn shell(server: &Server, script: &str) -> io::Result<String> {
    server.administer(Command::new("sh").args(["-ec", script]).env("PATH", host::search_path()))
}
