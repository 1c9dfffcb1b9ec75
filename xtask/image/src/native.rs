//! The C in a compartment.

use std::path::Path;

use anyhow::Result;

use crate::plan::Compartment;
use crate::{Request, hardening};

/// Builds what is to be linked into the compartment's unit, if anything is.
pub fn c_code(
    request: &Request,
    store: &Path,
    compartment: &Compartment,
) -> Result<Option<upstream::Built>> {
    let Request { plan, progress, .. } = *request;
    let recipe = plan.app().upstream.as_deref().filter(|_| compartment.name == profile::APP);
    let (app, flags) = (&plan.profile.app, hardening::CFlags::of(compartment));
    let program = recipe.map(|recipe| {
        upstream::build(&upstream::Request {
            cache: &store.join("upstream"),
            recipe,
            sources: &app.sources,
            cflags: &[&app.cflags[..], &flags.program].concat(),
            libc_flags: &flags.libc,
            progress,
        })
    });
    program.transpose()
}
