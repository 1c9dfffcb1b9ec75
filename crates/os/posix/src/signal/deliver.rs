//! Acts on signals as a thread goes back to the application.

use linux_raw_sys::general as linux;
use monitor::app::Context;

use super::Signal;
use super::frame::push_frame;
use super::set::{DEFAULT_HANDLER, IGNORING_HANDLER, STOPPING};
use crate::errno::{EINTR, RESTARTABLE, RESTARTED, Result, encode};
use crate::layouts::{Action, SignalInfo};
use crate::thread::Thread;

const SYSCALL_INSTRUCTION_BYTES: u64 = 2;

/// Puts the result of a system call, if there was one, in `context`, and then enters the handler of
/// each signal that the thread has to take. An error is a signal that ends the process.
pub fn deliver(
    thread: &Thread,
    context: &mut Context,
    mut result: Option<Result<u64>>,
) -> core::result::Result<(), Signal> {
    loop {
        thread.wait_while_stopped();
        if thread.is_doomed() {
            return Ok(());
        }
        let next = thread.is_interrupted().then(|| thread.take_signal(!thread.mask())).flatten();
        let Some((signal, info)) = next else {
            match thread.signals.saved_mask.take() {
                Some(mask) => thread.set_mask(mask),
                None => break,
            }
            continue;
        };
        let action = thread.process.action(signal);
        if signal.is_ignored_by(&action) {
            continue;
        }
        if action.handler == DEFAULT_HANDLER {
            if signal.bit() & STOPPING == 0 {
                return Err(signal);
            }
            thread.process.stop(signal);
            continue;
        }
        finish_call(context, result.take(), Some(&action));
        if enter_handler(thread, context, signal, &info).is_err() {
            let signal = Signal::SEGMENTATION;
            deliver_fault(thread, context, signal, &signal.info(linux::SI_KERNEL as i32, 0))?;
        }
    }
    finish_call(context, result, None);
    Ok(())
}

/// Enters the handler for a fault. The instruction would only fault again, so a signal that is
/// blocked or ignored ends the process, as does one for which the stack has no room.
pub fn deliver_fault(
    thread: &Thread,
    context: &mut Context,
    signal: Signal,
    info: &SignalInfo,
) -> core::result::Result<(), Signal> {
    let handler = thread.process.action(signal).handler;
    if matches!(handler, DEFAULT_HANDLER | IGNORING_HANDLER) || thread.mask() & signal.bit() != 0 {
        return Err(signal);
    }
    enter_handler(thread, context, signal, info).map_err(|_| Signal::SEGMENTATION)
}

/// Sets the call's result, or steps back so that the call is made again: `rax` still has its number.
fn finish_call(context: &mut Context, result: Option<Result<u64>>, handler: Option<&Action>) {
    let registers = &mut context.registers;
    match result {
        None => {}
        Some(Err(error)) if error.is_interruption() => {
            let asks_to_restart =
                |action: &Action| action.flags & u64::from(linux::SA_RESTART) != 0;
            if error == RESTARTED
                || handler.is_none_or(|action| error == RESTARTABLE && asks_to_restart(action))
            {
                registers.rip = registers.rip.saturating_sub(SYSCALL_INSTRUCTION_BYTES);
            } else {
                registers.rax = encode(Err(EINTR)) as u64;
            }
        }
        Some(result) => registers.rax = encode(result) as u64,
    }
}

fn enter_handler(
    thread: &Thread,
    context: &mut Context,
    signal: Signal,
    info: &SignalInfo,
) -> Result<()> {
    let action = thread.process.action(signal);
    let has = |flag: u32| action.flags & u64::from(flag) != 0;
    let saved_mask = &thread.signals.saved_mask;
    push_frame(thread, context, &action, info, saved_mask.get().unwrap_or(thread.mask()))?;
    saved_mask.set(None);
    if has(linux::SA_RESETHAND) {
        thread.process.signals.actions.borrow_mut()[signal.index()].handler = DEFAULT_HANDLER;
    }
    let own = if has(linux::SA_NODEFER) { 0 } else { signal.bit() };
    thread.set_mask(thread.mask() | action.mask | own);
    Ok(())
}

#[cfg(test)]
mod tests {
    use alloc::rc::Rc;

    use super::*;
    use crate::errno::INTERRUPTED;
    use crate::signal::restore_frame;
    use crate::thread::testing::{MEMORY_BYTES, threads};

    const ALARM: Signal = Signal::ALARM;
    const HANDLER: u64 = 0x5000;
    const AFTER_CALL: u64 = 0x7002;
    const NUMBER: u64 = 7;

    /// A thread that has just trapped in a system call, with an alarm to handle.
    fn alarmed(flags: u32) -> (Rc<Thread>, Context) {
        let ([thread], base) = threads();
        let flags = (flags | linux::SA_RESTORER).into();
        thread.process.set_action(ALARM, Action { handler: HANDLER, flags, restorer: 1, mask: 0 });
        thread.send(ALARM, ALARM.info(0, 0)).unwrap();
        let mut context = Context::initial();
        context.registers.rsp = base.at(MEMORY_BYTES).address();
        context.registers.rip = AFTER_CALL;
        context.registers.rax = NUMBER;
        context.vector[160] = 0xab;
        (thread, context)
    }

    /// Runs the handler to its return, and gives the `rip` and `rax` that the thread goes on with.
    fn outcome(flags: u32, result: Result<u64>) -> (u64, i64) {
        let (thread, mut context) = alarmed(flags);
        deliver(&thread, &mut context, Some(result)).unwrap();
        let registers = context.registers;
        assert_eq!((registers.rip, registers.rdi, registers.rsp % 16), (HANDLER, 14, 8));
        assert_eq!((thread.mask(), context.vector[160]), (ALARM.bit(), 0));
        context.registers.rsp += 8;
        restore_frame(&thread, &mut context).unwrap();
        assert_eq!((thread.mask(), context.vector[160]), (0, 0xab));
        (context.registers.rip, context.registers.rax as i64)
    }

    #[test]
    fn a_call_keeps_its_result_fails_or_restarts_as_on_linux() {
        assert_eq!(outcome(linux::SA_RESTART, Ok(3)), (AFTER_CALL, 3));
        assert_eq!(outcome(0, Err(RESTARTABLE)), (AFTER_CALL, -4));
        assert_eq!(outcome(linux::SA_RESTART, Err(INTERRUPTED)), (AFTER_CALL, -4));
        assert_eq!(outcome(linux::SA_RESTART, Err(RESTARTABLE)), (AFTER_CALL - 2, NUMBER as i64));
    }

    #[test]
    fn a_default_action_or_a_bad_stack_ends_the_process() {
        let (thread, mut context) = alarmed(0);
        thread.process.set_action(ALARM, Action::default());
        assert_eq!(deliver(&thread, &mut context, None), Err(ALARM));
        for stack_pointer in [0, 4096, u64::MAX] {
            let (thread, mut context) = alarmed(0);
            context.registers.rsp = stack_pointer;
            assert_eq!(deliver(&thread, &mut context, None), Err(Signal::SEGMENTATION));
        }
    }
}
