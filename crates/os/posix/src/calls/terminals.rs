//! The requests that `ioctl` takes on a terminal: ioctl_tty(2).

use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::*;

use crate::errno::{EINVAL, ENOTTY, EPERM, ESRCH, Result, require};
use crate::file::OpenFile;
use crate::file::terminal::{Master, Settings, Slave, Terminal};
use crate::memory::Pointer;
use crate::process;
use crate::thread::Thread;

pub fn ioctl(
    thread: &Thread,
    (file, terminal): (&OpenFile, &Terminal),
    request: u32,
    argument: Pointer<i32>,
) -> Result<i32> {
    let (process, master) = (&thread.process, file.downcast::<Master>().map(|it| &it.0));
    let pair = master.or(file.downcast::<Slave>().map(|it| &it.0));
    let require_control = || require(master.is_some() || terminal.controls(process), ENOTTY);
    // The console's output is all that a sandbox keeps of it.
    let require_own = || require(terminal.sandbox == process.sandbox.borrow().id, EPERM);
    match request {
        TCGETS => thread.write(argument.cast(), &terminal.settings.get())?,
        TCSETS | TCSETSW | TCSETSF => {
            require_own()?;
            terminal.settings.set(thread.read(argument.cast::<Settings>())?);
            pair.inspect(|pair| pair.settle(request == TCSETSF));
        }
        TCFLSH => {
            let queue = argument.address();
            require(queue <= linux::TCIOFLUSH.into(), EINVAL)?;
            pair.inspect(|pair| pair.settle(master.is_none() && queue != linux::TCOFLUSH.into()));
        }
        // Output is never held back, so `tcdrain` has nothing to wait for.
        TCSBRK => {}
        TIOCOUTQ => thread.write(argument, &0)?,
        TIOCGWINSZ => thread.write(argument.cast(), &terminal.size.get())?,
        TIOCSWINSZ => {
            require_own()?;
            let size = thread.read(argument.cast())?;
            if terminal.size.replace(size) != size {
                terminal.signal_foreground(linux::SIGWINCH);
            }
        }
        TIOCGPGRP => {
            require_control().and_then(|()| thread.write(argument, &terminal.foreground.get()))?
        }
        TIOCGSID => {
            require_control().and_then(|()| thread.write(argument, &terminal.session.get()))?
        }
        TIOCSPGRP => {
            require(terminal.controls(process), ENOTTY)?;
            let group = thread.read(argument)?;
            require(group >= 0, EINVAL)?;
            let mut visible = process::visible(process);
            let member = visible.find(|it| it.group.get() == group).ok_or(ESRCH)?;
            require(terminal.controls(&member), EPERM)?;
            terminal.foreground.set(group);
        }
        TIOCSCTTY => require(terminal.controls(process) || terminal.adopt(process), EPERM)?,
        TIOCNOTTY => {
            require(terminal.controls(process), ENOTTY)?;
            if process.id == terminal.session.get() {
                terminal.session.set(0);
            }
        }
        TIOCGPTN => thread.write(argument.cast(), &master.ok_or(ENOTTY)?.index)?,
        TIOCSPTLCK => master.ok_or(ENOTTY)?.is_locked.set(thread.read(argument)? != 0),
        TIOCGPTPEER => {
            let flags = argument.address() as u32 & !linux::O_PATH;
            let slave = Slave::open(master.ok_or(ENOTTY)?, Some(process), flags)?;
            return process.install_shared(slave, 0, flags);
        }
        _ => return Err(ENOTTY),
    }
    Ok(0)
}
