use gates::{Cross, gate};

#[gate(fast)]
fn unknown_option() -> Result<(), gates::Fault> { Ok(()) }

#[gate]
const fn constant() -> Result<(), gates::Fault> { Ok(()) }

#[gate]
async fn asynchronous() -> Result<(), gates::Fault> { Ok(()) }

#[gate]
unsafe fn not_safe() -> Result<(), gates::Fault> { Ok(()) }

#[gate]
extern "C" fn with_abi() -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn variadic(_: u8, _: ...) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn generic<T>(_: T) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn with_lifetime<'a>(_: &'a str) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn with_clause() -> Result<(), gates::Fault> where u8: Copy { Ok(()) }

#[gate]
fn method(&self) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn late_caller(_: u8, _: gates::Caller) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn pointer(_: *const u8) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn nested_pointer(_: Option<*mut u8>) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn callback(_: fn()) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn opaque(_: impl Copy) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn object(_: &dyn Send) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn kept(_: &'static str) -> Result<(), gates::Fault> { Ok(()) }

#[gate]
fn no_result() {}

#[gate(infallible)]
fn diverges() -> ! { loop {} }

#[gate]
fn lends(text: &str) -> Result<&str, gates::Fault> { Ok(text) }

#[derive(Cross)]
struct Borrows<'a>(&'a u8);

#[derive(Cross)]
enum Empty {}

#[derive(Cross)]
union Either { number: u8, flag: bool }

fn main() {}
