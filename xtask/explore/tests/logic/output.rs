//! The profiles and the page that are written.

use std::fs;

use explore::{Estimate, Finding, Outcome, Report, Setting, Verdict, profile_text};
use profile::Profile;
use serde_json::json;

use crate::{REDIS, load, root};

fn read_back(profile: &Profile) -> Profile {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(format!("{}.toml", profile.name));
    fs::write(&path, profile_text(profile.clone(), &profile.compartments).unwrap()).unwrap();
    load(path.to_str().unwrap(), &[])
}

#[test]
fn a_written_profile_says_the_same_from_another_folder() {
    let examples = fs::read_dir(root().join("examples")).unwrap().map(|it| it.unwrap().path());
    let examples = examples.filter(|it| it.is_dir()).map(|it| it.to_str().unwrap().to_owned());
    let names = profile::shipped(root()).into_iter().chain(examples);
    let unusual = [
        "machine.platform=xen",
        "machine.insecure-keep-registers=true",
        r#"machine.ports=["0.0.0.0:1:2/udp"]"#,
        r#"app.args=["\"\n[x]", ""]"#,
        r#"app.env={ "a b" = "'''" }"#,
        r#"network={ address = "10.1.0.2/24", gateway = "10.1.0.1", allow = ["a.test:1/udp"] }"#,
        "compartment.app.libc-hardening=[]",
        "compartment.network.allocator=buddy",
        "compartment.network.heap=68KiB",
        "spec.strict=true",
        r#"assert={ cannot-call = [["net", "vfs"]], only-device = { net = "netdev", console = [] } }"#,
    ];
    for profile in names.map(|it| load(&it, &[])).chain([load("redis-restart", &unusual)]) {
        let again = read_back(&profile);
        let facts = |it: &Profile| {
            let mut facts = json!(it);
            facts["assertions"].as_array_mut().unwrap().sort_by_key(ToString::to_string);
            facts
        };
        assert_eq!(facts(&again), facts(&profile));
    }
}

#[test]
fn the_page_shows_every_configuration_and_text_stays_text() {
    let text = "<script>\"'&";
    let setting = Setting {
        profile: text.into(),
        workload: text.into(),
        machine: text.into(),
        budget_percent: Some(10.0),
        requirements: vec![text.into()],
        output: text.into(),
    };
    let count = REDIS.configurations.len();
    let estimate = Some(Estimate::of(&[vec![0.9], vec![1.0]]));
    let mut findings = vec![Finding { verdict: Verdict::Measured, estimate }; count];
    findings[1] = Finding { verdict: Verdict::Failed(text.into()), estimate: None };
    let report = Report::new(setting, &REDIS, Some(&Outcome { findings, answers: vec![2] }));
    let (page, plot) = (report.html(), report.svg());
    assert!(plot.contains(">recommended</text>") && !plot.contains("<script"));
    assert_eq!(plot.matches("<title>").count(), count);
    assert_eq!(page.matches("&lt;script&gt;&quot;&#x27;&amp;").count(), 6);
    assert_eq!((page.matches("<circle").count(), page.matches("<tr id=").count()), (count, count));
    assert!(["<script", "http", "NaN"].iter().all(|it| !page.contains(it)));
}

#[test]
fn bounds_follow_students_distribution_over_starts() {
    let starts = [-0.1, 0.0, 0.1].map(|it: f64| vec![0.01, it.exp(), 100.0]);
    let estimate = Estimate::of(&starts);
    // 9.925 is the tabled value for two degrees of freedom, at 99.5%.
    assert!((estimate.upper_bound.ln() - 9.925 * 0.1 / 3f64.sqrt()).abs() < 1e-3);
    assert!((estimate.speed - 1.0).abs() < 1e-9 && (estimate.noise - 0.1).abs() < 1e-9);
}
