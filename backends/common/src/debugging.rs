//! The files that a build leaves beside an image, for a debugger and for backtraces.

/// Added to the image's name: a JSON object from the image's name for each crate's folder to the real one.
pub const SOURCES_EXTENSION: &str = "sources";

pub const GDB_SCRIPT_FILE: &str = "caisson_gdb.py";
pub const GDB_SCRIPT: &str = include_str!("caisson_gdb.py");
