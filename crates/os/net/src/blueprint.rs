//! What an owner remembers of a socket, and how a restarted stack makes the socket again from it.

use gates::{Caller, Cross};

use crate::device::Device;
use crate::ip::Flow;
use crate::stack::Stack;
use crate::table::Kind;
use crate::tcp::Stream;
use crate::types::{Endpoint, NetError, Protocol, Readiness, Shutdown, Socket, SocketOption};

const SETTABLE: [SocketOption; 11] = [
    SocketOption::ReuseAddress,
    SocketOption::Broadcast,
    SocketOption::KeepAlive,
    SocketOption::LingerSeconds,
    SocketOption::ReceiveBufferBytes,
    SocketOption::SendBufferBytes,
    SocketOption::TimeToLive,
    SocketOption::NoDelay,
    SocketOption::KeepAliveIdleSeconds,
    SocketOption::KeepAliveIntervalSeconds,
    SocketOption::KeepAliveCount,
];

/// All that [`crate::restore`] needs. An owner keeps it current as its calls succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Blueprint {
    pub protocol: Protocol,
    /// What it is bound to, with the port that it was given if it asked for any.
    pub bound: Endpoint,
    pub role: Role,
    /// Whether the owner has been told of this connection's reset, which is reported only once.
    pub knows_of_reset: bool,
    /// The values given to [`crate::set_option`], in the order of [`SETTABLE`].
    options: [Option<u32>; SETTABLE.len()],
    zone: u32,
    read_shut: bool,
    write_shut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Role {
    Idle,
    Listening { backlog: u32 },
    Connected { local: Endpoint, peer: Endpoint },
}

impl Blueprint {
    /// That of a socket fresh from [`crate::open`].
    pub const fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            bound: Endpoint::new(core::net::Ipv4Addr::UNSPECIFIED, 0),
            role: Role::Idle,
            knows_of_reset: false,
            options: [None; SETTABLE.len()],
            zone: 0,
            read_shut: false,
            write_shut: false,
        }
    }

    /// That of a connection which this listener has accepted.
    pub fn accepted(&self, local: Endpoint, peer: Endpoint) -> Self {
        let role = Role::Connected { local, peer };
        Self { role, options: self.options, zone: self.zone, ..Self::new(self.protocol) }
    }

    pub fn note_option(&mut self, option: SocketOption, value: u32) {
        if let Some(position) = SETTABLE.iter().position(|&known| known == option) {
            self.options[position] = Some(value);
        }
    }

    pub fn note_zone(&mut self, zone: u32) {
        self.zone = zone;
    }

    pub fn note_shutdown(&mut self, how: Shutdown) {
        match self.role {
            Role::Listening { .. } if how == Shutdown::Write => {}
            Role::Listening { .. } | Role::Idle => self.role = Role::Idle,
            Role::Connected { .. } => {
                self.read_shut |= how != Shutdown::Write;
                self.write_shut |= how != Shutdown::Read;
            }
        }
    }
}

impl<D: Device> Stack<D> {
    pub fn restore(
        &mut self,
        caller: Caller,
        blueprint: Blueprint,
    ) -> Result<(Socket, Readiness), NetError> {
        let socket = self.open(caller, blueprint.protocol)?;
        match self.furnish(caller, socket, blueprint) {
            Ok(readiness) => Ok((socket, readiness)),
            Err(error) => self.close(caller, socket).and(Err(error)),
        }
    }

    fn furnish(
        &mut self,
        caller: Caller,
        socket: Socket,
        blueprint: Blueprint,
    ) -> Result<Readiness, NetError> {
        for (option, value) in SETTABLE.into_iter().zip(blueprint.options) {
            value.map(|value| self.set_option(caller, socket, option, value)).transpose()?;
        }
        self.set_zone(caller, socket, blueprint.zone)?;
        if blueprint.bound.port() != 0 {
            self.reclaim_port(caller, socket.0, blueprint.bound)?;
        }
        let flow = match blueprint.role {
            Role::Idle => None,
            Role::Listening { backlog } => return self.listen(caller, socket, backlog),
            Role::Connected { local, peer } => Some(Flow { local, peer }),
        };
        let entry = self.table.held(caller, socket)?;
        match (&mut entry.kind, flow) {
            (Kind::Datagrams(datagrams), _) => {
                (datagrams.read_shut, datagrams.write_shut) =
                    (blueprint.read_shut, blueprint.write_shut);
                datagrams.flow = flow;
            }
            (kind, Some(flow)) => {
                *kind = Kind::Stream(Stream::lost(flow));
                entry.error = (!blueprint.knows_of_reset).then_some(NetError::ConnectionReset);
                self.disown(flow)?;
            }
            (_, None) => {}
        }
        self.readiness(caller, socket)
    }
}
