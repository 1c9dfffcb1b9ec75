//! What crosses a gate, and what is refused at the wall.

mod arguments;
mod calls;
mod edge;
mod handles;
mod packets;
mod values;
