//! A socket's options, with Linux's defaults and ranges.

use crate::budget::{MAX_BUFFER_BYTES, MIN_BUFFER_BYTES};
use crate::ip::DEFAULT_TIME_TO_LIVE;
use crate::types::{LINGER_OFF, NetError, Protocol, SocketOption};

const MAX_KEEP_ALIVE_SECONDS: u32 = 32767;
const MAX_KEEP_ALIVE_COUNT: u32 = 127;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub reuse_address: bool,
    pub broadcast: bool,
    pub keep_alive: bool,
    pub no_delay: bool,
    pub time_to_live: u8,
    pub linger_seconds: u32,
    pub keep_alive_idle_seconds: u32,
    pub keep_alive_interval_seconds: u32,
    pub keep_alive_count: u32,
    pub receive_buffer_bytes: Option<usize>,
    pub send_buffer_bytes: Option<usize>,
    pub zone: u32,
}

impl Options {
    pub const DEFAULT: Self = Self {
        reuse_address: false,
        broadcast: false,
        keep_alive: false,
        no_delay: false,
        time_to_live: DEFAULT_TIME_TO_LIVE,
        linger_seconds: LINGER_OFF,
        keep_alive_idle_seconds: 7200,
        keep_alive_interval_seconds: 75,
        keep_alive_count: 9,
        receive_buffer_bytes: None,
        send_buffer_bytes: None,
        zone: 0,
    };

    pub fn set(&mut self, option: SocketOption, value: u32) -> Result<(), NetError> {
        let up_to = |most| (1..=most).contains(&value).then_some(value).ok_or(NetError::Invalid);
        let buffer_bytes = Some((value as usize * 2).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES));
        match option {
            SocketOption::ReuseAddress => self.reuse_address = value != 0,
            SocketOption::Broadcast => self.broadcast = value != 0,
            SocketOption::KeepAlive => self.keep_alive = value != 0,
            SocketOption::NoDelay => self.no_delay = value != 0,
            SocketOption::LingerSeconds => self.linger_seconds = value,
            SocketOption::ReceiveBufferBytes => self.receive_buffer_bytes = buffer_bytes,
            SocketOption::SendBufferBytes => self.send_buffer_bytes = buffer_bytes,
            SocketOption::TimeToLive => self.time_to_live = up_to(u8::MAX.into())? as u8,
            SocketOption::KeepAliveIdleSeconds => {
                self.keep_alive_idle_seconds = up_to(MAX_KEEP_ALIVE_SECONDS)?
            }
            SocketOption::KeepAliveIntervalSeconds => {
                self.keep_alive_interval_seconds = up_to(MAX_KEEP_ALIVE_SECONDS)?
            }
            SocketOption::KeepAliveCount => self.keep_alive_count = up_to(MAX_KEEP_ALIVE_COUNT)?,
            SocketOption::Listening => return Err(NetError::Unsupported),
        }
        Ok(())
    }

    /// The sizes of the receive and send buffers, given what they would be by default.
    pub fn buffer_bytes(&self, (receive, send): (usize, usize)) -> (usize, usize) {
        (self.receive_buffer_bytes.unwrap_or(receive), self.send_buffer_bytes.unwrap_or(send))
    }

    /// Reads an option of a socket whose receive and send buffers have these sizes.
    pub fn get(
        &self,
        option: SocketOption,
        (receive, send): (usize, usize),
        listening: bool,
    ) -> u32 {
        match option {
            SocketOption::ReuseAddress => self.reuse_address.into(),
            SocketOption::Broadcast => self.broadcast.into(),
            SocketOption::KeepAlive => self.keep_alive.into(),
            SocketOption::NoDelay => self.no_delay.into(),
            SocketOption::LingerSeconds => self.linger_seconds,
            SocketOption::ReceiveBufferBytes => receive as u32,
            SocketOption::SendBufferBytes => send as u32,
            SocketOption::TimeToLive => self.time_to_live.into(),
            SocketOption::KeepAliveIdleSeconds => self.keep_alive_idle_seconds,
            SocketOption::KeepAliveIntervalSeconds => self.keep_alive_interval_seconds,
            SocketOption::KeepAliveCount => self.keep_alive_count,
            SocketOption::Listening => listening.into(),
        }
    }
}

/// Refuses TCP's options on other sockets.
pub(crate) fn check_protocol(option: SocketOption, protocol: Protocol) -> Result<(), NetError> {
    use SocketOption::{KeepAliveCount, KeepAliveIdleSeconds, KeepAliveIntervalSeconds, NoDelay};
    match (option, protocol) {
        (
            NoDelay | KeepAliveIdleSeconds | KeepAliveIntervalSeconds | KeepAliveCount,
            Protocol::Udp,
        ) => Err(NetError::Unsupported),
        _ => Ok(()),
    }
}
