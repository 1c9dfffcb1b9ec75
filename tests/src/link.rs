//! A network namespace with a TAP device, for tests that meet the guest with no relay between.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::process::Command;

use launch::{Namespace, Subnet};

use crate::host::{not_run, output, patient};

pub struct Link(Namespace);

impl Link {
    pub const DEVICE: &str = "tap0";
    pub const SUBNET: Subnet = Subnet::DEFAULT;

    /// `None`, said aloud, where namespaces or TAP devices are refused.
    pub fn new() -> Option<Self> {
        crate::turn::wait_for_turn();
        launch::private_link_support().map_err(|why| not_run(&why)).ok()?;
        let namespace = Namespace::create().unwrap();
        namespace.create_lasting_tap(Self::DEVICE, Self::SUBNET).unwrap();
        Some(Self(namespace))
    }

    pub fn namespace(&self) -> &Namespace {
        &self.0
    }

    /// A command that runs inside the namespace.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // Debian leaves this folder out of an ordinary user's PATH.
        command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin");
        self.0.enter(&mut command).unwrap();
        command
    }

    /// The frames that the host has had from the guest, and those that it has sent it.
    pub fn frames(&self) -> [u64; 2] {
        let table = output(self.command("cat").arg("/proc/net/dev"));
        let (_, counters) = table.split_once(&format!("{}:", Self::DEVICE)).unwrap();
        [1, 9].map(|column| counters.split_whitespace().nth(column).unwrap().parse().unwrap())
    }

    /// Connects to the guest's usual address.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        self.connect_to(Self::SUBNET.guest, port)
    }

    pub fn connect_to(&self, address: Ipv4Addr, port: u16) -> io::Result<TcpStream> {
        let socket = self.0.tcp_socket()?;
        rustix::net::connect(&socket, &SocketAddrV4::new(address, port))?;
        patient(socket.into())
    }
}
