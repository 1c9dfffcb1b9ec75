//! The two network interfaces that the application is told of.

use core::net::Ipv4Addr;

use linux_raw_sys::net::net_device_flags as flags;

use crate::errno::Result;

pub struct Interface {
    pub index: i32,
    pub name: &'static [u8],
    pub flags: u16,
    pub mtu_bytes: i32,
    /// Zero until it has one.
    pub address: u32,
    pub prefix_bits: u8,
}

impl Interface {
    pub fn all() -> Result<[Self; 2]> {
        const WORKING: u16 = flags::IFF_UP as u16 | flags::IFF_RUNNING as u16;
        let device = net::configuration()?;
        Ok([
            Self {
                index: 1,
                name: b"lo",
                flags: WORKING | flags::IFF_LOOPBACK as u16,
                mtu_bytes: 65536,
                address: Ipv4Addr::LOCALHOST.to_bits(),
                prefix_bits: 8,
            },
            Self {
                index: 2,
                name: b"eth0",
                flags: WORKING | flags::IFF_BROADCAST as u16,
                mtu_bytes: 1500,
                address: device.address,
                prefix_bits: device.prefix_bits,
            },
        ])
    }

    pub fn is_loopback(&self) -> bool {
        self.flags & flags::IFF_LOOPBACK as u16 != 0
    }

    pub fn mask(&self) -> u32 {
        !u32::MAX.unbounded_shr(self.prefix_bits.into())
    }

    /// Zero for the loopback.
    pub fn broadcast(&self) -> u32 {
        if self.is_loopback() { 0 } else { self.address | !self.mask() }
    }
}
