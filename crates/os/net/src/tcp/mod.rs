//! TCP. smoltcp runs each connection's state machine, alone in a socket set of its own.
//!
//! What spans connections is done here: finding a segment's connection, backlogs, timers and
//! TIME-WAIT. So are delayed acknowledgements, keep-alive and time-outs, which smoltcp has only in
//! forms that BSD sockets cannot use.

mod checksum;
mod connection;
mod disowned;
mod engine;
mod lifecycle;
mod listener;
mod segments;
mod sent;
mod stream;
mod time_wait;

pub(crate) use disowned::Disowned;
pub(crate) use engine::Engine;
pub(crate) use listener::Listener;
pub(crate) use stream::Stream;
pub(crate) use time_wait::TimeWait;
