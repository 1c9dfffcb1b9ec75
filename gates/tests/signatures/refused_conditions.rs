use gates::{Fault, Packet, gate};

#[gate(requires)]
fn no_condition() -> Result<(), Fault> { Ok(()) }

#[gate(ensures = count < 4)]
fn unnamed_result() -> Result<usize, Fault> { Ok(0) }

#[gate(requires = count + 1)]
fn not_a_truth(count: usize) -> Result<usize, Fault> { Ok(count) }

#[gate(ensures = |&count| count == packet.len())]
fn given_away(packet: Packet) -> Result<usize, Fault> { Ok(packet.len()) }

fn main() {}
