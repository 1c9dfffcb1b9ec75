//! `[assert]`.

use profile::Claim::{CannotCall, OnlyDevice};
use profile::Party::{Compartment, Component};
use profile::limits::MAX_ASSERTED_NAMES;

use crate::Checkout;

const START: &str = "extends = 'base'\n[assert]\n";

#[test]
fn names_stand_for_compartments_or_components() {
    let text = format!("{START}cannot-call = [['network', 'posix']]\nonly-device.entropy = []");
    let profile = Checkout::new().load_with(text, &["assert.only-device.net=netdev"]).unwrap();
    let claims: Vec<_> = profile.assertions.iter().map(|it| it.claim.clone()).collect();
    for claim in [
        CannotCall { caller: Compartment("network".into()), callee: Component("posix".into()) },
        OnlyDevice { device: "entropy".into(), users: vec![] },
        OnlyDevice { device: "net".into(), users: vec![Component("netdev".into())] },
    ] {
        assert!(claims.contains(&claim), "{claims:?}");
    }
    assert_eq!(profile.assertions[0].refuted_by("it can").place().unwrap().1, 3);
}

#[test]
fn bad_assertions_are_refused_at_their_line() {
    let checkout = Checkout::new();
    let too_many = format!("only-device.net = [{}]", "'net',".repeat(MAX_ASSERTED_NAMES + 1));
    for (line, cause) in [
        ("cannot-cal = []", "did you mean `cannot-call`?"),
        ("cannot-call = ['net', 'app']", "a caller and a callee"),
        ("cannot-call = [['net']]", "a caller and a callee"),
        ("cannot-call = [['net', 3]]", "expected text"),
        ("cannot-call = [['net', 'psoix']]", "did you mean `posix`?"),
        ("cannot-call = [['net', 'hello']]", "unknown compartment or component `hello`"),
        ("only-device = 'net'", "expected a table"),
        ("only-device.network = 'net'", "did you mean `net`?"),
        ("only-device.net = true", "expected text"),
        ("only-device.net = 'net'\n[compartment.net]\ncomponents = ['sched']", "is both"),
        (&too_many, "more names than the limit"),
    ] {
        checkout.refuses(&format!("{START}{line}"), 3, cause);
    }
}
