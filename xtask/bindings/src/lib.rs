//! Generates the C header of a component's gates, and the shims behind it.
//!
//! C is compiled before Rust, so gates are read from source. What is read decides only how C lays
//! values out: the Rust compiler checks each shim against the real gate.

#![forbid(unsafe_code)]

mod header;
mod modules;
mod names;
mod reader;
mod shim;
mod value;

use std::path::PathBuf;

use anyhow::{Context, Result};
use profile::{Catalog, Component};
use value::Value;

const COMMON_HEADER: &str = include_str!("../../../crates/lib/c-gates/caisson.h");
const WINDOW_HEADER: &str = include_str!("../../../crates/lib/c-gates/caisson-window.h");

/// The gates of one component.
pub struct Interface {
    /// The name of its library.
    component: String,
    gates: Vec<Gate>,
    /// The gates that C cannot call, each with the reason.
    left_out: Vec<(String, String)>,
}

struct Gate {
    name: String,
    /// Its public path within its crate.
    path: String,
    documentation: Vec<String>,
    parameters: Vec<(String, Parameter)>,
    result: Value,
    /// An infallible gate has none.
    error: Option<Value>,
}

enum Parameter {
    Value(Value),
    Text,
    Source,
    Slice { element: Value, mutable: bool },
    Sink(Value),
}

impl Gate {
    /// Its error, unless the status says all of it.
    fn passed_error(&self) -> Option<&Value> {
        self.error.as_ref().filter(|error| !matches!(error, Value::Fault | Value::Nothing))
    }
}

impl Interface {
    pub fn read(catalog: &Catalog, component: &Component) -> Result<Self> {
        reader::interface(catalog, component)
            .with_context(|| format!("cannot read the gates of `{}`", component.name))
    }

    pub fn header(&self) -> String {
        header::render(self)
    }

    /// Rust that defines each of the header's symbols that `is_used`, for a crate that has the
    /// component under the name `alias`, and `c_gates`.
    pub fn shims(&self, alias: &str, is_used: impl Fn(&str) -> bool) -> String {
        let gates = self.gates.iter().map(|gate| (self.symbol(gate), gate));
        let used = gates.filter(|(symbol, _)| is_used(symbol));
        used.map(|(symbol, gate)| shim::render(gate, &symbol, alias)).collect()
    }

    /// No C name has a dot, so none can clash with this.
    fn symbol(&self, gate: &Gate) -> String {
        format!("caisson.from_c.{}.{}", self.component, gate.name)
    }
}

/// The files of an include folder for the named components, each with its path there.
pub fn headers<'a>(
    catalog: &Catalog,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<(PathBuf, String)>> {
    let own = names.into_iter().map(|name| {
        let interface = Interface::read(catalog, &catalog.components[name])?;
        Ok((format!("caisson/{}.h", interface.component).into(), interface.header()))
    });
    let common = [("caisson.h", COMMON_HEADER), ("caisson-window.h", WINDOW_HEADER)];
    common.into_iter().map(|(path, text)| Ok((path.into(), text.into()))).chain(own).collect()
}

/// Whether a symbol is one of caisson-window.h, which `c_gates` defines.
pub fn is_for_windows(symbol: &str) -> bool {
    ["caisson_window_", "caisson_compartment_"].iter().any(|prefix| symbol.starts_with(prefix))
}
