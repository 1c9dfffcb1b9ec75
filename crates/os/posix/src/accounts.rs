//! The users and groups that servers look up by name, with Debian's numbers.

use alloc::string::String;

use crate::errno::Result;

pub fn users() -> Result<String> {
    Ok("root:x:0:0::/:\nwww-data:x:33:33::/:\nnobody:x:65534:65534::/:\n".into())
}

pub fn groups() -> Result<String> {
    Ok("root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\nnobody:x:65534:\n".into())
}
