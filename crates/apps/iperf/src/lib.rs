//! A TCP server for iperf 2's client: it receives, counts and discards what each connection sends.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod connection;
mod header;
mod options;
mod server;

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use monitor::Setting;

use crate::options::{Request, USAGE};

const STATUS_FAILED: i32 = 1;
const STATUS_USAGE: i32 = 2;

pub fn main() -> i32 {
    // Argument 0 is the application's name.
    let arguments: Vec<_> = (1..).map_while(argument).collect();
    match Request::parse(arguments.iter().map(String::as_str)) {
        Ok(Request::Help) => console::println!("{USAGE}"),
        Ok(Request::Serve(options)) => {
            if let Err(error) = server::run(&options) {
                console::eprintln!("iperf: cannot serve port {}: {error}", options.port);
                return STATUS_FAILED;
            }
        }
        Err(error) => {
            console::eprintln!("iperf: {error}\n\n{USAGE}");
            return STATUS_USAGE;
        }
    }
    0
}

fn argument(index: usize) -> Option<String> {
    let mut value = vec![0; monitor::setting(Setting::Argument, index, &mut []).ok()?];
    monitor::setting(Setting::Argument, index, &mut value).ok()?;
    Some(String::from_utf8_lossy(&value).into_owned())
}
