//! Why a verb stopped, and the exit status that says so.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use serde_json::{Value, json};

const STATUS_TESTS_FAILED: u8 = 1;
const STATUS_USAGE: u8 = 2;
const STATUS_FAILED: u8 = 125;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", .0.message())]
    Profile(#[from] profile::Error),
    /// A command line that only the verb can find fault with.
    #[error("{0}")]
    Usage(String),
    #[error("this machine lacks {tools}\nInstall with:\n{commands}\nor repeat with --setup.")]
    Missing { tools: String, commands: String },
    #[error("--setup failed: {0}")]
    Setup(String),
    #[error("{0:#}")]
    Build(anyhow::Error),
    #[error("{}", .0.message())]
    Assertion(profile::Error),
    #[error("cannot audit {}: {cause}", path.display())]
    Audit { path: PathBuf, cause: audit::Error },
    #[error(transparent)]
    Launch(#[from] launch::Error),
    #[error("{stage} failed ({status})")]
    Stage { stage: String, status: ExitStatus },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

impl Failure {
    /// For `map_err`. `action` completes the words "cannot ...".
    pub fn during(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { action: action.into(), cause }
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Stage { .. } => STATUS_TESTS_FAILED,
            Self::Profile(_) | Self::Usage(_) | Self::Audit { .. } => STATUS_USAGE,
            Self::Assertion(_) => STATUS_FAILED,
            Self::Launch(error) => error.status(),
            Self::Missing { .. } | Self::Setup(_) | Self::Build(_) | Self::Io { .. } => {
                STATUS_FAILED
            }
        }
    }

    /// The whole diagnostic, for people.
    pub fn rendered(&self) -> String {
        match self {
            Self::Profile(error) | Self::Assertion(error) => error.to_string(),
            other => format!("error: {other}"),
        }
    }

    pub fn to_json(&self) -> Value {
        let mut error = json!({ "status": self.status(), "message": self.to_string() });
        if let Self::Profile(cause) | Self::Assertion(cause) = self {
            error["help"] = json!(cause.advice());
            if let Some((file, line)) = cause.place() {
                (error["file"], error["line"]) = (json!(file), json!(line));
            }
        }
        json!({ "error": error })
    }
}
