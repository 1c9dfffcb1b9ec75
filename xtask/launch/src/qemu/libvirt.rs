//! The domain from which libvirt starts an image (<https://libvirt.org/formatdomain.html>).

use std::path::{Path, PathBuf};

use abi::boot::EXIT_PORT;
use html_escape::encode_text;

use super::needs::Needs;
use crate::error::Error;
use crate::options::Options;
use crate::unattended::Unattended;
use crate::xen::domain_names;

const NETWORK: &str = r#"    <interface type="network">
      <source network="default"/>
      <model type="virtio-non-transitional"/>
      <rom enabled="no"/>
      <address type="pci" bus="0" slot="3"/>
    </interface>
"#;

/// Writes the domain and its settings beside the image, which will have been moved to `folder`.
/// A system that only the launcher can run is an [`Error::Usage`] that says why.
pub fn write_libvirt_files(
    options: &Options,
    system: &str,
    folder: &Path,
) -> Result<Vec<PathBuf>, Error> {
    let Needs { iommu, safe_ports } = Needs::of(&options.open_image(0)?);
    let obstacles = [
        (options.images.len() > 1, "the launcher links the system's VMs"),
        (!options.mounts.is_empty(), "the launcher confines the host folders"),
        (iommu || safe_ports, "the launcher sets up the machine that confines its devices"),
        (
            folder.to_str().is_none_or(|it| it.contains(char::is_control)),
            "XML cannot hold its path",
        ),
    ];
    if let Some((_, reason)) = obstacles.into_iter().find(|&(applies, _)| applies) {
        return Err(Error::Usage(reason.into()));
    }
    let mut files = Unattended::new(options, folder);
    let [image, settings] = files.boot_files(0)?.map(|it| it.display().to_string());
    let domain = format!(
        include_str!("domain.xml"),
        name = domain_names(options, system)[0],
        memory_kibibytes = options.memory_bytes.div_ceil(1 << 10),
        image = encode_text(&image),
        settings = encode_text(&settings),
        network = if options.network.is_some() { NETWORK } else { "" },
        exit_port = EXIT_PORT,
    );
    files.write(0, "xml", 0o666, domain.as_bytes())?;
    files.write_settings(0)?;
    Ok(files.written)
}
