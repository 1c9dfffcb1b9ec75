//! Why a launch did not happen.

use std::io;

use profile::Port;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options contradict each other or the image.
    #[error("{0}")]
    Usage(String),
    #[error("{}", describe_port(port, cause))]
    Port { port: Port, cause: io::Error },
    /// The host lacks something that the run needs.
    #[error("{0}")]
    Missing(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

impl Error {
    /// The exit status that the tool should end with.
    pub fn status(&self) -> u8 {
        match self {
            Self::Usage(_) => crate::outcome::STATUS_USAGE,
            _ => crate::outcome::STATUS_FAILED,
        }
    }
}

fn describe_port(port: &Port, cause: &io::Error) -> String {
    let protocol = if port.protocol == profile::Protocol::Udp { "/udp" } else { "" };
    let name = format!("port {}{protocol} on {}", port.host, port.address);
    match cause.kind() {
        io::ErrorKind::AddrInUse => format!(
            "{name} is already in use; stop what holds it, or choose another with \
             `--port HOST:{}{protocol}`",
            port.guest
        ),
        _ => format!("cannot listen on {name}: {cause}"),
    }
}

/// Says what was being done when a system call failed.
pub(crate) trait During<T> {
    /// `action` completes the words "cannot ...".
    fn during(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: action.into(), cause: cause.into() })
    }
}
