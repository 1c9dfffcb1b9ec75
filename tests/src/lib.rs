//! Drives the real tool as a user would, for the whole-image tests in `tests/image`.
//!
//! ```no_run
//! use harness::{Platform, Run};
//!
//! harness::on_each_platform!(the_parser_is_called);
//!
//! fn the_parser_is_called(platform: Platform) {
//!     // `{tests}` stands for this package's folder.
//!     let profile = r#"
//!         app.path = "{tests}/apps/reader"
//!         component.parser.path = "{tests}/components/parser"
//!     "#;
//!     let run = Run::profile(profile, platform).arguments(["input"]).finish();
//!     run.assert_status(0);
//!     assert_eq!(run.result["ended_by"], "application", "{run}");
//! }
//! ```

mod compiled;
mod guest;
mod host;
mod link;
pub mod manual;
pub mod redis;
mod run;
mod turn;

pub use compiled::Compiled;
pub use guest::{Finished, Guest};
pub use host::{
    Platform, connect, folder, free_port, has_io_uring, not_run, output, root, tool, wait_until,
};
pub use link::Link;
pub use run::Run;
pub use turn::alone;

/// For each `fn NAME(Platform)`, declares the tests `NAME::linux` and `NAME::qemu`.
#[macro_export]
macro_rules! on_each_platform {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn linux() {
                super::$name($crate::Platform::Linux);
            }

            #[test]
            fn qemu() {
                super::$name($crate::Platform::Qemu);
            }
        }
    )+};
}
