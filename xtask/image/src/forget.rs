//! Takes link units out of the store, so that a rebuild can be timed more than once.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::plan::Plan;
use crate::store::Store;
use crate::{Request, generate, native};

/// Removes the units that `after` has and `before` has not, and gives their folders. `after` must
/// have been built. Its next build writes their sources anew, so Cargo compiles them again.
pub fn forget_new_units(root: &Path, before: &Plan, after: &Plan) -> Result<Vec<PathBuf>> {
    let folder = crate::cache(root);
    let names = |system: &Plan| -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for plan in system.images() {
            let request = &Request { root, plan, stats: false, progress: &|_| {} };
            for compartment in &plan.compartments {
                let c_code = native::c_code(request, &folder, compartment)?;
                let unit = generate::unit::compartment(root, plan, compartment, None);
                names.insert(native::complete(request, compartment, c_code.as_ref(), unit)?.name());
            }
        }
        Ok(names)
    };
    let new = &names(after)? - &names(before)?;
    let store = Store::lock(folder, &|_| {})?;
    let remove = |name: &String| {
        let unit = store.folder("units")?.join(name);
        fs::remove_dir_all(&unit).with_context(|| format!("cannot remove {}", unit.display()))?;
        Ok(unit)
    };
    new.iter().map(remove).collect()
}
