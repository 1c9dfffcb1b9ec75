use gates::{Cross, gate};

struct Unmarked;

#[derive(Cross)]
struct Owns(String);

#[gate]
fn heap(_: Vec<u8>) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn unmarked(_: Unmarked) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn reference(_: &u64) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn unchecked_elements(_: &[bool]) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn nested_borrow(_: Option<&str>) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn sink_by_value(_: gates::Sink<'_>) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn chosen_caller(_: (gates::Caller,)) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn heap_result() -> Result<Box<u8>, gates::Fault> { Ok(Box::new(0)) }

#[gate]
fn bare_result() -> u64 { 0 }

#[gate]
fn no_room_for_a_fault() -> Result<(), u8> { Ok(()) }

fn main() {}
