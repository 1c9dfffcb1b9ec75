//! A client of xenstore (`io/xs_wire.h`), with one request at a time.
//!
//! A path that does not start with `/` is under the domain's own. Watches are not told apart: any
//! of them marks the store as changed, and whoever cares reads again.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::str::FromStr;

use spin::{Mutex, Once};
use zerocopy::IntoBytes;

use super::events::{Port, Source};
use super::hypercall::{self, Domain, Parameter};
use super::physical;
use super::rings::{Duplex, Lane};
use crate::report::refuse;

/// `struct xenstore_domain_interface`.
const REQUESTS: Lane = Lane { data: 0, bytes: 1024, indices: 2048 };
const REPLIES: Lane = Lane { data: 1024, bytes: 1024, indices: 2056 };
const MAX_PAYLOAD_BYTES: u32 = 4096;

const XS_READ: u32 = 2;
const XS_WATCH: u32 = 4;
const XS_UNWATCH: u32 = 5;
const XS_WRITE: u32 = 11;
const XS_SET_PERMS: u32 = 14;
const XS_WATCH_EVENT: u32 = 15;

const WATCH_TOKEN: &str = "caisson";

struct Store {
    ring: Duplex,
    port: Port,
    changed: bool,
}

static STORE: Once<Mutex<Store>> = Once::new();

pub fn init() {
    let frame_number = hypercall::parameter(Parameter::StoreFrame);
    let port = Port(hypercall::parameter(Parameter::StorePort) as u32);
    if frame_number == 0 || port.0 == 0 {
        refuse(format_args!("this image needs xenstore, which the domain lacks"));
    }
    port.serve(Source::Store);
    let ring = Duplex::new(physical::special_page(frame_number), REPLIES, REQUESTS);
    STORE.call_once(|| Mutex::new(Store { ring, port, changed: false }));
}

/// `None` if the node is absent, closed to this domain, or not text.
pub fn read(path: &str) -> Option<String> {
    String::from_utf8(request(XS_READ, &format!("{path}\0"))?).ok()
}

pub fn number<T: FromStr>(path: &str) -> Option<T> {
    read(path)?.parse().ok()
}

pub fn write(path: &str, value: &str) -> bool {
    request(XS_WRITE, &format!("{path}\0{value}")).is_some()
}

/// Lets `reader`, and no other unprivileged domain, read a node of `owner`, which is this domain.
pub fn show(path: &str, owner: Domain, reader: Domain) -> bool {
    request(XS_SET_PERMS, &format!("{path}\0n{owner}\0r{reader}\0")).is_some()
}

/// Watches a node, which need not exist, and all under it. A new watch fires once.
pub fn watch(path: &str) {
    request(XS_WATCH, &format!("{path}\0{WATCH_TOKEN}\0"));
}

pub fn unwatch(path: &str) {
    request(XS_UNWATCH, &format!("{path}\0{WATCH_TOKEN}\0"));
}

/// Whether a watch has fired since this was last asked.
#[inline]
pub fn take_changes() -> bool {
    STORE.get().is_some_and(|store| {
        let mut store = store.lock();
        // One message is enough: the requests that follow a change pass over the rest.
        if store.ring.available() != 0 {
            store.next_message();
        }
        core::mem::take(&mut store.changed)
    })
}

/// Sleeps until a watch fires, or until Xen's clock passes a deadline. Returns whether one has.
pub fn await_change(deadline_ns: u64) -> bool {
    STORE.get().is_some_and(|store| {
        let store = store.lock();
        store.port.sleep_until(Some(deadline_ns), || store.changed || store.ring.available() != 0)
    }) && take_changes()
}

/// The reply, unless it is an error.
fn request(kind: u32, payload: &str) -> Option<Vec<u8>> {
    let mut store = STORE.get()?.lock();
    // `struct xsd_sockmsg`: the kind, the request's number, its transaction, and the length.
    store.send([kind, 0, 0, payload.len() as u32].as_bytes());
    store.send(payload.as_bytes());
    store.port.notify();
    loop {
        match store.next_message() {
            (XS_WATCH_EVENT, _) => {}
            (answered, reply) => return (answered == kind).then_some(reply),
        }
    }
}

impl Store {
    fn send(&mut self, bytes: &[u8]) {
        self.port.send_all(&mut self.ring, bytes);
    }

    fn receive(&mut self, buffer: &mut [u8]) {
        let mut filled = 0;
        while filled < buffer.len() {
            self.port.sleep_until(None, || self.ring.available() != 0);
            filled += self.ring.receive(&mut buffer[filled..]);
            // The daemon may be waiting for room.
            self.port.notify();
        }
    }

    fn next_message(&mut self) -> (u32, Vec<u8>) {
        let mut header = [0u32; 4];
        self.receive(header.as_mut_bytes());
        let [kind, _, _, length] = header;
        if length > MAX_PAYLOAD_BYTES {
            refuse(format_args!("xenstore sent a message of {length} bytes, beyond its own limit"));
        }
        let mut payload = alloc::vec![0; length as usize];
        self.receive(&mut payload);
        self.changed |= kind == XS_WATCH_EVENT;
        (kind, payload)
    }
}
