//! The launcher's side of [`abi::checkpoint`].

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use abi::boot::ExtraSetting;
use abi::checkpoint::{Frame, MAX_FRAME_BYTES, Probe, REQUEST, Verdict};
use rustix::process::Pid;
use zerocopy::{FromBytes, IntoBytes};

use super::pages;
use crate::error::Error;
use crate::qemu::streams;
use crate::settings::Settings;

/// How a monitor that has become ready is reached.
pub(crate) enum Contact {
    /// The first of the guest's processes.
    Linux(Pid),
    /// The stream of requests.
    Qemu(Arc<UnixStream>),
}

/// What a platform gives the guest, and how it says that the guest is ready.
pub(crate) struct Line {
    channel: UnixStream,
    ready: Sender<Contact>,
    restores: bool,
}

impl Line {
    /// Also tells the guest if it is to restore.
    pub(crate) fn split(
        self,
        settings: &mut Settings,
    ) -> Result<(UnixStream, Sender<Contact>), Error> {
        if self.restores {
            settings.push(ExtraSetting::Restore, "")?;
        }
        Ok((self.channel, self.ready))
    }
}

pub(super) struct Monitor {
    pub channel: UnixStream,
    ready: Receiver<Contact>,
    contact: Option<Contact>,
    awaits_verdict: bool,
}

impl Monitor {
    pub fn new(restores: bool) -> io::Result<(Self, Line)> {
        let ((ours, theirs), (sender, ready)) = (UnixStream::pair()?, mpsc::channel());
        let monitor = Self { channel: ours, ready, contact: None, awaits_verdict: false };
        Ok((monitor, Line { channel: theirs, ready: sender, restores }))
    }

    /// A monitor that is not given all of its state says so, and ends the run.
    pub fn feed(&self, mut state: impl Iterator<Item = Result<Vec<u8>, String>>) {
        if !state.all(|piece| piece.is_ok_and(|piece| (&self.channel).write_all(&piece).is_ok())) {
            let _ = self.channel.shutdown(Shutdown::Both);
        }
    }

    /// Has the monitor write its state. Follow it with [`Self::release`], whatever it returns.
    pub fn save(&mut self, mut keep: impl FnMut(&[u8]) -> io::Result<()>) -> Result<(), String> {
        let ended = |_| "the run ended first".to_owned();
        let contact = match &mut self.contact {
            Some(contact) => contact,
            unknown => unknown.insert(self.ready.recv().map_err(io::Error::other).map_err(ended)?),
        };
        match contact {
            Contact::Linux(_) => self.channel.write_all(&[0]).map_err(ended)?,
            Contact::Qemu(requests) => streams::request(requests, REQUEST, ""),
        }
        // After a failure on this side the monitor is still heard out, so that the system goes on.
        let (mut result, mut contents) = (Ok(()), Vec::new());
        loop {
            match read_frame(&self.channel, &mut contents).map_err(ended)? {
                Frame::State => result = result.and_then(|()| keep(&contents)),
                Frame::Probe => {
                    let (Contact::Linux(guest), Ok(probe)) =
                        (&*contact, Probe::read_from_bytes(&contents))
                    else {
                        return Err("the guest's answer is malformed".into());
                    };
                    let found = pages::find(*guest, probe).unwrap_or_else(|error| {
                        let cause = format!("the guest's memory cannot be examined: {error}");
                        result = Err(io::Error::other(cause));
                        pages::none(probe)
                    });
                    self.channel.write_all(found.as_bytes()).map_err(ended)?;
                }
                Frame::End => {
                    self.awaits_verdict = true;
                    return result.map_err(|error| error.to_string());
                }
                Frame::Refusal => {
                    return Err(String::from_utf8_lossy(&contents).replace(char::is_control, " "));
                }
            }
        }
    }

    pub fn release(&mut self, verdict: Verdict) {
        if std::mem::take(&mut self.awaits_verdict) {
            // This fails only if the guest has gone, which the supervisor learns by waiting.
            let _ = self.channel.write_all(&[verdict as u8]);
        }
    }
}

fn read_frame(mut channel: &UnixStream, contents: &mut Vec<u8>) -> io::Result<Frame> {
    let mut header = [0_u32; 2];
    channel.read_exact(header.as_mut_bytes())?;
    let [kind, bytes] = header;
    let frame = Frame::from_number(kind.into()).filter(|_| bytes as usize <= MAX_FRAME_BYTES);
    let frame = frame.ok_or(io::ErrorKind::InvalidData)?;
    if contents.len() != bytes as usize {
        *contents = vec![0; bytes as usize];
    }
    channel.read_exact(contents).and(Ok(frame))
}
