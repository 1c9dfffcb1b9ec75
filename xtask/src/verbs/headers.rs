//! `headers`: writes the C headers of the gates that a profile's C may call, for editors.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fmt, fs};

use serde::Serialize;

use crate::failure::Failure;
use crate::output::Format;
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
    /// Where to put caisson.h, caisson-window.h and caisson/NAME.h
    folder: PathBuf,
}

#[derive(Serialize)]
struct Report {
    headers: Vec<PathBuf>,
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        self.format.report(self.write())
    }

    fn write(&self) -> Result<Report, Failure> {
        let profile = self.selection.load()?;
        let callees: BTreeSet<_> =
            profile.components().flat_map(|caller| profile.called_from_c(caller)).collect();
        if callees.is_empty() {
            let error = profile.error_at(&["app"], "no C in this image may call a component");
            let advice =
                "a C program calls each [component.NAME], and those in `calls` under [app]";
            return Err(error.help(advice).into());
        }
        let mut headers = Vec::new();
        for (path, text) in bindings::headers(&profile.catalog, callees).map_err(Failure::Build)? {
            let path = self.folder.join(path);
            fs::create_dir_all(self.folder.join("caisson"))
                .and_then(|()| fs::write(&path, text))
                .map_err(Failure::during(format!("write {}", path.display())))?;
            headers.push(path);
        }
        Ok(Report { headers })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.headers.iter().try_for_each(|path| writeln!(f, "{}", path.display()))
    }
}
