//! Pseudo-terminals: a master from `/dev/ptmx`, and its slave in `/dev/pts`.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::string::ToString;
use core::cell::{Cell, RefCell};

use linux_raw_sys::general as linux;
use vfs::{OpenFlags, Special};

use super::discipline::Discipline;
use super::{Settings, Terminal};
use crate::errno::{EAGAIN, EIO, ENOSPC, Result, require, require_headroom};
use crate::file::device::{PTMX, device_number};
use crate::file::{Node, Object, OpenFile};
use crate::furnish::slaves;
use crate::global::Global;
use crate::layouts::Stat;
use crate::process::Process;
use crate::sandbox::SandboxId;
use crate::watch::{Events, Watchers};

const MAX_PAIRS: u32 = 256;
const SLAVE_MAJOR: u32 = 136;

/// Those whose masters are open, by index.
static PAIRS: Global<BTreeMap<u32, Weak<Pair>>> = Global::new(BTreeMap::new());

pub fn find(is_wanted: impl Fn(&Pair) -> bool) -> Option<Rc<Pair>> {
    PAIRS.with(|pairs| pairs.values().filter_map(Weak::upgrade).find(|it| is_wanted(it)))
}

pub struct Pair {
    pub index: u32,
    pub terminal: Rc<Terminal>,
    /// While set, the slave cannot be opened.
    pub is_locked: Cell<bool>,
    /// The slave's device.
    node: Node,
    discipline: RefCell<Discipline>,
    has_master: Cell<bool>,
    /// `None` until one has been opened.
    slaves: Cell<Option<usize>>,
    /// Of both ends.
    watchers: Watchers,
}

impl Pair {
    fn change<T>(&self, action: impl FnOnce(&mut Discipline, &Settings) -> T) -> T {
        let result = action(&mut self.discipline.borrow_mut(), &self.terminal.settings.get());
        self.watchers.notify(Events::READABLE | Events::WRITABLE);
        result
    }

    /// Follows a change of settings.
    pub fn settle(&self, flushes_input: bool) {
        self.change(|discipline, settings| {
            if flushes_input {
                discipline.flush_input();
            } else if !settings.has(linux::ICANON) {
                discipline.end_editing();
            }
        });
    }
}

pub struct Master(pub Rc<Pair>);

impl Master {
    pub(super) fn open(sandbox: SandboxId, flags: u32) -> Result<Rc<OpenFile>> {
        let index = PAIRS.with(|pairs| (0..MAX_PAIRS).find(|it| !pairs.contains_key(it)));
        let (index, discipline) = (index.ok_or(ENOSPC)?, Discipline::new()?);
        require_headroom()?;
        let (path, number) = (index.to_string(), device_number(SLAVE_MAJOR, index));
        vfs::make_special(slaves(), path.as_bytes(), Special::Device(number), 0o620)?;
        let pair = Rc::new(Pair {
            index,
            terminal: Terminal::new(number, Settings::STANDARD, sandbox, 0),
            is_locked: Cell::new(true),
            node: vfs::open(slaves(), path.as_bytes(), OpenFlags::PATH, 0)?.into(),
            discipline: RefCell::new(discipline),
            has_master: Cell::new(true),
            slaves: Cell::new(None),
            watchers: Watchers::default(),
        });
        PAIRS.with(|pairs| pairs.insert(index, Rc::downgrade(&pair)));
        OpenFile::new(Self(pair), flags)
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        let Pair { index, terminal, .. } = &*self.0;
        PAIRS.with(|pairs| pairs.remove(index));
        // A process may have removed it already.
        let _ = vfs::unlink(slaves(), index.to_string().as_bytes());
        self.0.has_master.set(false);
        self.0.watchers.notify(Events::all());
        for signal in [linux::SIGHUP, linux::SIGCONT] {
            terminal.signal(signal, |it| {
                it.id == terminal.session.get() || it.group.get() == terminal.foreground.get()
            });
        }
        terminal.session.set(0);
    }
}

impl Object for Master {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        let refusal = if self.0.slaves.get() == Some(0) { EIO } else { EAGAIN };
        require(self.readable_bytes()? > 0 || room.is_empty(), refusal)?;
        Ok(self.0.change(|discipline, _| discipline.read_output(room)))
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        let (pair, settings, mut count) = (&self.0, self.0.terminal.settings.get(), 0);
        // Nobody runs meanwhile, so a signal that was sent again would only merge with itself.
        let mut sent = 0u64;
        while count < data.len() && pair.discipline.borrow().takes_input() {
            let signal = pair.discipline.borrow_mut().receive(&settings, data[count]);
            if let Some(signal) = signal.filter(|signal| sent >> signal & 1 == 0) {
                sent |= 1 << signal;
                pair.terminal.signal_foreground(signal);
            }
            count += 1;
        }
        require(count > 0 || data.is_empty(), EAGAIN)?;
        Ok(pair.change(|_, _| count))
    }

    fn readiness(&self) -> Events {
        let discipline = self.0.discipline.borrow();
        Events::READABLE.when(discipline.output_bytes() > 0)
            | Events::WRITABLE.when(discipline.takes_input())
            | Events::HANG_UP.when(self.0.slaves.get() == Some(0))
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.0.watchers)
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.0.discipline.borrow().output_bytes())
    }

    fn terminal(&self) -> Option<Rc<Terminal>> {
        Some(self.0.terminal.clone())
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat { special_device: PTMX.into(), ..Stat::anonymous(linux::S_IFCHR | 0o666, self) })
    }
}

pub struct Slave(pub Rc<Pair>);

impl Slave {
    /// It becomes the controlling terminal of `opener`, if it can.
    pub fn open(pair: &Rc<Pair>, opener: Option<&Process>, flags: u32) -> Result<Rc<OpenFile>> {
        require(!pair.is_locked.get() && pair.has_master.get(), EIO)?;
        pair.slaves.update(|slaves| Some(slaves.unwrap_or(0) + 1));
        let file = OpenFile::new(Self(pair.clone()), flags)?;
        if let Some(opener) = opener.filter(|_| flags & linux::O_NOCTTY == 0) {
            pair.terminal.adopt(opener);
        }
        Ok(file)
    }
}

impl Drop for Slave {
    fn drop(&mut self) {
        self.0.slaves.update(|slaves| slaves.map(|slaves| slaves - 1));
        self.0.watchers.notify(Events::all().when(self.0.slaves.get() == Some(0)));
    }
}

impl Object for Slave {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        let settings = self.0.terminal.settings.get();
        let polls = !settings.has(linux::ICANON) && settings.characters[linux::VMIN as usize] == 0;
        if self.readable_bytes()? == 0 {
            return require(polls || room.is_empty() || !self.0.has_master.get(), EAGAIN)
                .and(Ok(0));
        }
        Ok(self.0.change(|discipline, settings| discipline.read_input(settings, room)))
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        require(self.0.has_master.get(), EIO)?;
        require(self.0.discipline.borrow().takes_output() || data.is_empty(), EAGAIN)?;
        Ok(self.0.change(|discipline, settings| {
            let mut count = 0;
            while count < data.len() && discipline.takes_output() {
                discipline.put(settings, data[count]);
                count += 1;
            }
            count
        }))
    }

    fn readiness(&self) -> Events {
        let discipline = self.0.discipline.borrow();
        Events::READABLE.when(discipline.input_bytes() > 0)
            | Events::WRITABLE.when(discipline.takes_output())
            | Events::READABLE.or_failure().when(!self.0.has_master.get())
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.0.watchers)
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.0.discipline.borrow().input_bytes())
    }

    fn terminal(&self) -> Option<Rc<Terminal>> {
        Some(self.0.terminal.clone())
    }

    fn status(&self) -> Result<Stat> {
        self.0.node.status()
    }

    fn node(&self) -> Option<&Node> {
        Some(&self.0.node)
    }
}
