//! Looks names up as any program on the host would.

use std::ffi::CString;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::{mem, ptr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LookupError {
    NoSuchName,
    /// Another try may succeed.
    Failed,
}

/// May block. A name may exist and have no IPv4 address.
pub(crate) type Resolve = Arc<dyn Fn(&str) -> Result<Vec<Ipv4Addr>, LookupError> + Send + Sync>;

/// The standard library's lookup asks for IPv6 too, and does not tell the two errors apart.
pub(crate) fn resolve_on_host(name: &str) -> Result<Vec<Ipv4Addr>, LookupError> {
    let name = CString::new(name).map_err(|_| LookupError::NoSuchName)?;
    // SAFETY: all zeros is a valid `addrinfo`.
    let mut hints: libc::addrinfo = unsafe { mem::zeroed() };
    (hints.ai_family, hints.ai_socktype) = (libc::AF_INET, libc::SOCK_STREAM);
    let mut list = ptr::null_mut();
    // SAFETY: each pointer is valid for the call, and the service may be null.
    match unsafe { libc::getaddrinfo(name.as_ptr(), ptr::null(), &hints, &mut list) } {
        0 => {}
        libc::EAI_NODATA => return Ok(Vec::new()),
        libc::EAI_NONAME => return Err(LookupError::NoSuchName),
        _ => return Err(LookupError::Failed),
    }
    let mut addresses = Vec::new();
    // SAFETY: the list is valid until it is freed, and holds only addresses of the hinted family.
    unsafe {
        let mut next = list;
        while let Some(entry) = next.as_ref() {
            let address = entry.ai_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
            addresses.push(Ipv4Addr::from(address.s_addr.to_ne_bytes()));
            next = entry.ai_next;
        }
        libc::freeaddrinfo(list);
    }
    Ok(addresses)
}
