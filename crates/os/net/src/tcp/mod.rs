//! TCP. smoltcp runs each connection's state machine, alone in a socket set of its own.
//!
//! What spans connections is done here: finding a segment's connection, backlogs, timers and
//! TIME-WAIT. So are the receive buffer, acknowledgements, keep-alive and time-outs, which smoltcp
//! has only in forms that BSD sockets cannot use.

mod arrival;
mod checksum;
mod connection;
mod disowned;
mod engine;
mod inbox;
mod lifecycle;
mod listener;
mod outbox;
mod peer;
mod segments;
mod sent;
mod stream;
mod time_wait;

pub(crate) use disowned::Disowned;
pub(crate) use engine::{Engines, Rehearsal};
pub(crate) use listener::Listener;
pub(crate) use stream::Stream;
pub(crate) use time_wait::TimeWait;
