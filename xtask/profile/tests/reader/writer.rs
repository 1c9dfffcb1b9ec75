//! A profile that is written out reads back the same, from another folder.

use crate::Checkout;
use crate::keys::EVERY_KEY;

const OWN_CODE: &str = r##"
app = { sources = ["main.c"], cflags = ["-I."], env = { "A \"B\"" = "two\nlines\u001b # '''" } }
component.parser.path = "parser"
mount = [{ guest = "/a", host = ".", writable = true }, { guest = "/b", embed = "parser" }]
network = { address = "dhcp", allow = ["*.example.org:443", "10.0.0.0/8:1-9/udp"] }
assert = { only-device.net = "netdev", cannot-call = [["parser", "net"], ["c", "app"]] }
spec.strict = true
compartment.app = { hardening = ["cfi"], libc-hardening = [] }
compartment.c = { components = ["parser"], on-fault = "restart", max-restarts = 3, call-timeout = "1500ms" }
"##;

#[test]
fn every_key_survives() {
    let checkout = Checkout::new();
    checkout.write("user/main.c", "");
    checkout.add_crate("crates/os/vfs", "kind = 'os'", "");
    checkout.add_crate("user/parser", "", "vfs.path = '../../crates/os/vfs'");
    for text in [EVERY_KEY, OWN_CODE] {
        let mut before = checkout.load(text);
        checkout.write("elsewhere/mine.toml", before.to_toml().unwrap());
        let file = checkout.path("elsewhere/mine.toml");
        let after = profile::load(&checkout.path(""), file.to_str(), &[]).unwrap();
        before.unplaced.clear();
        assert_eq!(format!("{before:#?}"), format!("{after:#?}"));
    }
}
