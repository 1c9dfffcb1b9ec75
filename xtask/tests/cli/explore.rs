//! What `explore` decides before it builds anything.

use crate::Desk;

#[test]
fn a_bad_option_gets_its_cause() {
    let desk = Desk::new();
    for (options, cause) in [
        ("--budget 0.1", "such as 10%"),
        ("--budget -5%", "such as 10%"),
        ("--budget NaN%", "such as 10%"),
        ("--require separate=net", "expected separate=A,B"),
        ("--require separate=net,nett", "nothing called \"nett\""),
        ("--require separate=net,net", "apart from itself"),
        ("--require hardening=net:asn", "unknown hardening"),
        ("--require separate=app,posix --mechanisms none", "meets `separate=app,posix"),
        ("--require separate=app,sched --keys no --hardening none", "meets `separate=app,sched"),
        ("--mechanisms mpk", "unknown mechanism"),
        ("--mechanisms mpk-shared-stack --keys no", "--keys is `no`"),
        ("--keys no --set compartment.system.isolation=mpk-shared-stack", "keeps `mpk-shared"),
        ("--part net --part network", "in two parts"),
        ("--part redis", "always a compartment of its own"),
        ("--part net --part vfs --part time --part sched --keys yes --list", "limit is 5000"),
        ("--hardening none --workload nginx", "not for `redis`"),
        ("--hardening none --measure iperf", "the baseline `redis`"),
    ] {
        desk.caisson(&format!("explore --profile redis {options}")).expect(2, &[cause]);
    }
}

#[test]
fn without_keys_only_vms_are_left_and_infallible_gates_get_none() {
    let mechanisms = |options: &str| {
        let line = format!("explore --profile redis --list --json --hardening none {options}");
        let report = Desk::new().caisson(&line).expect(0, &[]).json();
        let all = report["configurations"].as_array().unwrap().iter();
        all.skip(1).map(|it| it["description"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(mechanisms("--part network --keys yes").len(), 3);
    assert_eq!(mechanisms("--part network --keys no"), ["network: ept"]);

    let desk = Desk::new();
    let app = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/apps/honest");
    desk.write("caisson.toml", format!("app.path = {app:?}"));
    let report = desk.caisson("explore --list --json --hardening none --part server --keys no");
    assert!(report.expect(0, &[]).json()["refused"].to_string().contains("is `infallible`"));
}
