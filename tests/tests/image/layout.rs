//! Layouts of the crates in `components/`, for the tests of walls and gates.

use harness::{Platform, Run};

pub const NONE: &str = "none";
pub const SHARED: &str = "mpk-shared-stack";
pub const SWITCHED: &str = "mpk-switched-stack";
pub const EPT: &str = "ept";

const APART: &str = r#"
    app.path = "{tests}/components/driver"
    compartment.client.components = ["client"]
    compartment.server.components = ["server"]
    compartment.outer.components = ["outer"]
    compartment.inner.components = ["inner"]
"#;

/// Each test component in a compartment of its name, and `isolation` around those in `walled`.
pub fn walling(walled: &[&str], isolation: &str, platform: Platform) -> Run {
    walled.iter().fold(Run::profile(APART, platform), |run, name| {
        run.set(&format!("compartment.{name}.isolation={isolation}"))
    })
}

/// `isolation` around the application, `system`, the client and the server.
pub fn apart(isolation: &str, platform: Platform) -> Run {
    walling(&["app", "system", "client", "server"], isolation, platform)
}

/// The isolations that can run here.
pub fn isolations(platform: Platform) -> &'static [&'static str] {
    if platform.has_keys() { &[NONE, SHARED, SWITCHED] } else { &[NONE] }
}
