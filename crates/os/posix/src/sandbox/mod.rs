//! Sandboxes: sets of processes that can reach each other, and what else they can reach.

/// Two processes are in the same sandbox if they hold the same `Rc`.
#[derive(Default)]
pub struct Sandbox {}
