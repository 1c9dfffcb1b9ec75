//! The thread of a run that hands the monitor a saved state, and then serves `caisson checkpoint`.

use std::fs::File;
use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use abi::call::Rights;
use abi::checkpoint::{PROTOCOL, Verdict};
use profile::Platform;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, Shutdown};

use super::file::{Part, Writer};
use super::monitor::{Line, Monitor};
use super::{Checkpoint, Files, carried, control};
use crate::description::Description;
use crate::error::{During, Error};
use crate::folders::Folder;
use crate::options::Options;

/// How long a client may take to say what it wants, since others wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long to wait before trying again to accept, when the launcher is out of descriptors.
const RETRY: Duration = Duration::from_millis(100);
/// How long the end of a run waits for all of the guest's processes to have gone.
const LAST_PROCESS: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// Takes requests until it is dropped.
pub(crate) struct Server {
    listener: UnixListener,
    /// Hangs up when the last of the guest's processes has closed its descriptors.
    channel: Option<UnixStream>,
    _files: Option<Files>,
}

struct Subject {
    monitor: Monitor,
    protocol: u32,
    description: Description,
    image: File,
}

impl Server {
    /// There is no line to a system that cannot be checkpointed.
    pub(crate) fn start(
        options: &Options,
        folders: &[Folder],
        saved: Option<Checkpoint>,
    ) -> Result<(Self, Option<Line>), Error> {
        let action = "listen for `caisson checkpoint`";
        let listener = control::listen(options.name.as_deref()).during(action)?;
        let (files, contents) = saved.map(|saved| (saved.files, saved.contents)).unzip();
        let (line, mut subject) = match options.platform {
            Platform::Xen => (None, Err("a run on `xen` cannot be checkpointed")),
            _ if options.images.len() > 1 => {
                (None, Err("a system with `ept` compartments cannot be checkpointed"))
            }
            // The monitor answers in a call that only a scheduler, or `posix` after one, makes.
            _ if contents.is_none()
                && !options.vms.iter().any(|vm| vm.rights.contains(Rights::SCHEDULE)) =>
            {
                (None, Err("an image with no `sched` component cannot be checkpointed"))
            }
            _ => {
                let (monitor, line) = Monitor::new(contents.is_some()).during(action)?;
                let subject = Subject {
                    monitor,
                    protocol: contents.as_ref().map_or(PROTOCOL, |contents| contents.protocol),
                    description: Description::new(options, folders),
                    image: options.open_image(0)?,
                };
                (Some(line), Ok(subject))
            }
        };
        let channel = subject.as_ref().ok().map(|subject| subject.monitor.channel.try_clone());
        let channel = channel.transpose().during(action)?;
        let accepting = listener.try_clone().during(action)?;
        let work = move || {
            if let (Ok(subject), Some(contents)) = (&subject, contents) {
                subject.monitor.feed(contents.pieces(Part::State));
            }
            // A client that has stopped the run learns from its socket's closing that it has ended.
            let mut stoppers = Vec::new();
            loop {
                match accepting.accept() {
                    Ok((client, _)) if serve(&client, &mut subject) => stoppers.push(client),
                    Ok(_) => {}
                    Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => return,
                    Err(_) => thread::sleep(RETRY),
                }
            }
        };
        thread::Builder::new().spawn(work).during(action)?;
        Ok((Self { listener, channel, _files: files }, line))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // On `linux` the others end just after the first, and hold its locks until then.
        if let Some(channel) = &self.channel {
            let _ = poll(&mut [PollFd::new(channel, PollFlags::empty())], Some(&LAST_PROCESS));
        }
        let _ = net::shutdown(&self.listener, Shutdown::Both);
    }
}

/// Returns whether the client has stopped the run.
fn serve(mut client: &UnixStream, subject: &mut Result<Subject, &str>) -> bool {
    let Some((order, file)) = control::is_ours(client).then(|| receive(client)).flatten() else {
        return false;
    };
    let written = subject.as_mut().map_err(|cause| cause.to_string()).and_then(|it| it.write(file));
    let is_held = written.is_ok() && order == control::WRITE_AND_HOLD;
    let mut word = [0];
    let stops = control::answer(client, &written).is_ok()
        && is_held
        && client.read_exact(&mut word).is_ok()
        && word == [control::STOP];
    if let Ok(subject) = subject {
        subject.monitor.release(if stops { Verdict::Stop } else { Verdict::Continue });
    }
    stops
}

fn receive(client: &UnixStream) -> Option<(u8, File)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut order, mut passed) = ([0], RecvAncillaryBuffer::new(&mut space));
    client.set_read_timeout(Some(PATIENCE)).ok()?;
    net::recvmsg(client, &mut [IoSliceMut::new(&mut order)], &mut passed, RecvFlags::CMSG_CLOEXEC)
        .ok()?;
    // A large file may take any time to reach the disk.
    client.set_read_timeout(None).ok()?;
    let RecvAncillaryMessage::ScmRights(mut files) = passed.drain().next()? else { return None };
    Some((order[0], files.next()?.into()))
}

impl Subject {
    fn write(&mut self, file: File) -> Result<(), String> {
        let mut writer = self.begin(file).map_err(|error| error.to_string())?;
        self.monitor.save(|state| writer.add(Part::State, state))?;
        writer.finish().map_err(|error| error.to_string())
    }

    /// Writes all that can be written while the system still runs.
    fn begin(&self, file: File) -> io::Result<Writer<File>> {
        let mut writer = Writer::new(file, self.protocol)?;
        writer.add(Part::Description, &serde_json::to_vec(&self.description)?)?;
        if self.description.carried().next().is_some() {
            writer.add(Part::Folders, &carried::pack(self.description.carried())?)?;
        }
        let mut image = vec![0; self.image.metadata()?.len() as usize];
        self.image.read_exact_at(&mut image, 0)?;
        writer.add(Part::Image, &image).and(Ok(writer))
    }
}
