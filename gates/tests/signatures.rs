//! Each signature that cannot cross is a compile error at the offending part.
//!
//! `TRYBUILD=overwrite` rewrites the expected messages.

#[test]
fn signatures() {
    let cases = trybuild::TestCases::new();
    cases.pass("tests/signatures/accepted.rs");
    cases.compile_fail("tests/signatures/refused_*.rs");
}
