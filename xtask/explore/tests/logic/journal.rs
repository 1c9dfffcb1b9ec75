//! The stored format.

use explore::Stage;
use explore::journal::Journal;

const VERSION_1: &str = "{\"format\":\"caisson-explore\",\"version\":1}\n\
    {\"key\":\"a\",\"stage\":\"screening\",\"ratios\":[0.5,1.0]}\n";

#[test]
fn a_measurement_serves_only_its_own_key_and_stage() {
    let (journal, _) = Journal::parse(VERSION_1.as_bytes()).unwrap();
    assert_eq!(journal.starts("a", Stage::Screening), [[0.5, 1.0]]);
    assert!(journal.starts("a", Stage::Confirming).is_empty());
    assert!(journal.starts("b", Stage::Screening).is_empty());
}

#[test]
fn a_file_may_be_cut_short_anywhere() {
    for end in 0..=VERSION_1.len() {
        let (_, length) = Journal::parse(&VERSION_1.as_bytes()[..end]).unwrap();
        assert_eq!(length, VERSION_1[..end].rfind('\n').map_or(0, |it| it + 1));
    }
}

#[test]
fn damage_and_other_versions_are_named() {
    for (from, to, cause) in [
        (":1}", ":2}", "it has version 2"),
        ("caisson", "other", "line 1"),
        ("\n", "", "line 1"),
        ("0.5", "-0.5", "line 2 is damaged"),
        ("0.5,1.0", "", "line 2 is damaged"),
        ("key", "\0", "line 2 is damaged"),
    ] {
        let error = Journal::parse(VERSION_1.replace(from, to).as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
