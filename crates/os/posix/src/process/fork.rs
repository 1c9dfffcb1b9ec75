//! New processes and threads: clone(2).

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};

use linux_raw_sys::general as linux;
use monitor::app::Context;

use super::limits::UNLIMITED;
use super::{FIRST_ID, Family, Handle, Process, Shared, table};
use crate::credentials::Capability;
use crate::errno::{EAGAIN, EINVAL, EPERM, Result, require, require_headroom};
use crate::file::joined;
use crate::memory::Pointer;
use crate::signal::{Signal, SignalTimers};
use crate::thread::{ADDRESS_LIMIT, Seat, Start, Thread};

/// What `clone` or `clone3` asks for. Its flags say which of the addresses count.
#[derive(Default)]
pub struct Request {
    pub flags: u64,
    pub exit_signal: Option<Signal>,
    /// Zero keeps the caller's.
    pub stack_pointer: u64,
    pub tls: u64,
    pub parent_word: u64,
    pub child_word: u64,
    pub handle_word: u64,
}

impl Request {
    fn has(&self, flags: u32) -> bool {
        self.flags as u32 & flags == flags
    }

    fn check(&self, parent: &Process) -> Result<()> {
        const KNOWN: u32 = linux::CLONE_VM
            | linux::CLONE_FS
            | linux::CLONE_FILES
            | linux::CLONE_SIGHAND
            | linux::CLONE_PIDFD
            | linux::CLONE_PTRACE
            | linux::CLONE_VFORK
            | linux::CLONE_PARENT
            | linux::CLONE_THREAD
            | linux::CLONE_SYSVSEM
            | linux::CLONE_SETTLS
            | linux::CLONE_PARENT_SETTID
            | linux::CLONE_CHILD_CLEARTID
            | linux::CLONE_DETACHED
            | linux::CLONE_UNTRACED
            | linux::CLONE_CHILD_SETTID
            | linux::CLONE_IO;
        let is_valid = self.flags & !(u64::from(KNOWN) | linux::CLONE_CLEAR_SIGHAND) == 0
            && self.stack_pointer < ADDRESS_LIMIT;
        require(is_valid, EINVAL)?;
        if self.has(linux::CLONE_SIGHAND) {
            require(self.has(linux::CLONE_VM) && !self.clears_handlers(), EINVAL)?;
        }
        if self.has(linux::CLONE_THREAD) {
            // The descriptors and the directory are the process's, so its threads share them.
            require(self.has(linux::CLONE_SIGHAND | linux::CLONE_FS | linux::CLONE_FILES), EINVAL)?;
            require(!self.has(linux::CLONE_PIDFD) && !self.has(linux::CLONE_VFORK), EINVAL)?;
        } else {
            // A process that has no parent in its sandbox must not give one outside a child.
            let has_parent =
                parent.parent().is_none_or(|it| it.sees(parent)) && parent.id != FIRST_ID;
            require(!self.has(linux::CLONE_PARENT) || has_parent, EINVAL)?;
        }
        require(!self.has(linux::CLONE_SETTLS) || self.tls < ADDRESS_LIMIT, EPERM)
    }

    fn clears_handlers(&self) -> bool {
        self.flags & linux::CLONE_CLEAR_SIGHAND != 0
    }
}

/// Starts a thread that goes on from `context`, in this process or a new one, and returns its id.
pub fn clone(parent: &Thread, context: &Context, request: &Request) -> Result<i32> {
    request.check(&parent.process)?;
    require_share_of_threads(parent)?;
    require_headroom()?;
    let is_process = !request.has(linux::CLONE_THREAD);
    let id = table::free_id(is_process)?;
    let tls = if request.has(linux::CLONE_SETTLS) { request.tls } else { parent.true_tls_base() };
    let process =
        if is_process { copy_process(parent, id, request)? } else { parent.process.clone() };
    let memory = process.memory().ok_or(EAGAIN)?;
    let handle = request.has(linux::CLONE_PIDFD).then(|| open_handle(parent, &process, request));
    let handle = handle.transpose()?;
    let seat = Seat::new(memory.borrow().space()).inspect_err(|_| {
        handle.map(|handle| parent.process.descriptors.borrow_mut().remove(handle));
    })?;

    if is_process {
        table::add(&process);
        super::shadow::add(id, parent.process.id, parent.name.get());
        let is_sibling = request.has(linux::CLONE_PARENT);
        let own = &parent.process;
        process.set_parent(if is_sibling { own.parent() } else { Some(own.clone()) }.as_ref());
        let signal = if is_sibling { own.family.exit_signal.get() } else { request.exit_signal };
        process.family.exit_signal.set(signal);
    }
    let mut context = Box::new(context.clone());
    context.registers.rax = 0;
    if request.stack_pointer != 0 {
        context.registers.rsp = request.stack_pointer;
    }
    let word = |flag| Pointer::optional(request.child_word).filter(|_| request.has(flag));
    let start = Start::Registers { context, id_word: word(linux::CLONE_CHILD_SETTID) };
    let child = seat.fill(id, &process, memory, start);
    child.take_after(parent);
    child.tls_base.set(tls);
    child.clear_on_exit.set(word(linux::CLONE_CHILD_CLEARTID));
    if !request.has(linux::CLONE_VM) || request.has(linux::CLONE_VFORK) {
        child.signals.alternate_stack.set(parent.signals.alternate_stack.get());
    }
    drop(child);
    if request.has(linux::CLONE_PARENT_SETTID) {
        // The thread exists by now, so Linux too ignores a bad pointer.
        let _ = parent.write(Pointer::new(request.parent_word), &id);
    }
    if request.has(linux::CLONE_VFORK) {
        process.family.lender.replace(Some(parent.waker.clone()));
        parent.wait_until(|| process.family.lender.borrow().is_none());
    }
    Ok(id)
}

/// `RLIMIT_NPROC`, which counts the threads of a real user other than root.
fn require_share_of_threads(thread: &Thread) -> Result<()> {
    let limit = thread.process.soft_limit(linux::RLIMIT_NPROC);
    let credentials = thread.credentials.borrow();
    let user = credentials.user.real;
    if limit == UNLIMITED || user == 0 || credentials.has(Capability::RESOURCES) {
        return Ok(());
    }
    let own = table::each().filter(|it| it.credentials().user.real == user);
    require((own.map(|it| it.thread_count().max(1)).sum::<usize>() as u64) < limit, EAGAIN)
}

fn open_handle(parent: &Thread, child: &Rc<Process>, request: &Request) -> Result<i32> {
    let descriptor = parent.process.descriptors.borrow().lowest_free(0)?;
    parent.write(Pointer::new(request.handle_word), &descriptor)?;
    parent.process.install(Handle(child.clone()), linux::O_RDWR | linux::O_CLOEXEC)
}

/// A process with no threads, which nobody knows of yet.
fn copy_process(thread: &Thread, id: i32, request: &Request) -> Result<Rc<Process>> {
    let parent = &thread.process;
    let descriptors = if request.has(linux::CLONE_FILES) {
        parent.descriptors.share()
    } else {
        Shared::new(parent.descriptors.borrow().try_clone()?)
    };
    let executable = joined(&[&parent.executable.borrow()])?;
    let memory = if request.has(linux::CLONE_VM) {
        thread.address_space.clone()
    } else {
        let copy = thread.memory().fork()?;
        Rc::new(RefCell::new(copy))
    };
    require_headroom()?;
    let signals = parent.signals.inherit(request.has(linux::CLONE_SIGHAND));
    if request.clears_handlers() {
        signals.forget_handlers();
    }
    Ok(Rc::new(Process {
        id,
        group: parent.group.clone(),
        session: parent.session.clone(),
        family: Family::default(),
        sandbox: parent.sandbox.clone(),
        executable: RefCell::new(executable),
        started_ns: monitor::now_ns(),
        memory: RefCell::new(Some(memory)),
        descriptors,
        directory: parent.directory.inherit(request.has(linux::CLONE_FS)),
        umask: parent.umask.inherit(request.has(linux::CLONE_FS)),
        limits: parent.limits.clone(),
        traits: parent.traits.clone(),
        signals,
        timers: SignalTimers::default(),
        threads: RefCell::default(),
        remains: RefCell::default(),
        spent_ns: Cell::new(0),
        is_stopped: Cell::new(false),
        ending: Cell::new(None),
    }))
}
