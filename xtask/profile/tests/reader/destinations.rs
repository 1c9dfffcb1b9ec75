//! `[network] allow`.

use profile::Destination;
use profile::limits::MAX_DESTINATIONS;

use crate::Checkout;

fn allowing(entries: &[&str]) -> String {
    format!("extends = 'base'\n[network]\nallow = {entries:?}")
}

#[test]
fn an_entry_means_the_same_however_it_is_typed() {
    let checkout = Checkout::new();
    for (typed, clean) in [
        ("db.example.org:5432", "db.example.org:5432"),
        (" DB.Example.ORG. : 5432 / TCP ", "db.example.org:5432"),
        ("*.Example.org.:443", "*.example.org:443"),
        ("_queue.1st-rack:1 - 9/UDP", "_queue.1st-rack:1-9/udp"),
        ("192.0.2.7/32:80-80", "192.0.2.7:80"),
        ("10.0.0.0/8:53/udp", "10.0.0.0/8:53/udp"),
        ("0.0.0.0/0:1-65535", "0.0.0.0/0:*"),
        ("*:*", "*:*"),
        ("LocalHost.:80", "localhost:80"),
        ("127.0.0.1:80", "localhost:80"),
        ("host.internal:80", "localhost:80"),
    ] {
        let allow = checkout.load(allowing(&[typed])).allow;
        assert_eq!(allow, [clean.parse::<Destination>().unwrap()], "{typed}");
        assert_eq!(allow[0].to_string(), clean);
    }
}

#[test]
fn a_bad_entry_is_refused_with_its_cause() {
    let checkout = Checkout::new();
    for (entry, cause) in [
        ("https://example.org:443/", "not a URL"),
        ("example.org", "the port is missing"),
        ("10.0.0.0/8", "the port is missing"),
        (":80", "the host is missing"),
        ("example.org:", "from 1 to 65535"),
        ("example.org:https", "from 1 to 65535"),
        ("example.org:0", "from 1 to 65535"),
        ("example.org:65536", "from 1 to 65535"),
        ("example.org:90-80", "the lower port comes first: 80-90"),
        ("example.org:80/index.html", "only `/tcp` or `/udp`"),
        ("[::1]:80", "no IPv6"),
        ("2001:db8:0:0:0:0:0:1:80", "no IPv6"),
        ("192.0.2.256:80", "expected an IPv4 address"),
        ("0177.0.0.1:80", "expected an IPv4 address"),
        ("0x7f000001:80", "expected an IPv4 address"),
        ("10.0.0.0/33:80", "expected an IPv4 address"),
        ("10.1.2.3/8:80", "write `10.0.0.0/8` for the whole block"),
        ("0.0.0.0:80", "is no machine"),
        ("224.0.0.251:5353/udp", "multicast"),
        ("db*.example.org:80", "whole first part"),
        ("user@example.org:80", "cannot hold '@'"),
        ("bücher.example:80", "xn--"),
        ("a..example:80", "each part of a name"),
        (&format!("{}org:80", "a.".repeat(126)), "at most 253"),
    ] {
        checkout.refuses(&allowing(&[entry]), 3, cause);
    }
}

#[test]
fn the_list_has_a_limit() {
    let checkout = Checkout::new();
    let entries = ["localhost:80"; MAX_DESTINATIONS + 1];
    assert_eq!(checkout.load(allowing(&entries[1..])).allow.len(), MAX_DESTINATIONS);
    checkout.refuses(&allowing(&entries), 3, "more destinations than the limit");
}
