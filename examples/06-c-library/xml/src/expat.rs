//! Calls Expat, as declared in its expat.h.

use core::ffi::{c_char, c_int, c_long, c_ulong, c_void};
use core::ptr;

use gates::Fault;

use crate::{Error, Outline};

const XML_STATUS_OK: c_int = 1;

type Parser = *mut c_void;
type StartHandler = unsafe extern "C" fn(*mut c_void, *const c_char, *mut *const c_char);
type EndHandler = unsafe extern "C" fn(*mut c_void, *const c_char);

unsafe extern "C" {
    fn XML_ParserCreate(encoding: *const c_char) -> Parser;
    fn XML_SetHashSalt(parser: Parser, salt: c_ulong) -> c_int;
    fn XML_SetUserData(parser: Parser, data: *mut c_void);
    fn XML_SetElementHandler(parser: Parser, start: StartHandler, end: EndHandler);
    fn XML_Parse(parser: Parser, text: *const c_char, length: c_int, is_final: c_int) -> c_int;
    fn XML_GetCurrentByteIndex(parser: Parser) -> c_long;
    fn XML_ParserFree(parser: Parser);
}

#[derive(Default)]
struct Walk {
    outline: Outline,
    open: u64,
}

unsafe extern "C" fn start(data: *mut c_void, _: *const c_char, _: *mut *const c_char) {
    // SAFETY: Expat passes on what `outline` gave it.
    let walk = unsafe { &mut *data.cast::<Walk>() };
    walk.open += 1;
    walk.outline.elements += 1;
    walk.outline.depth = walk.outline.depth.max(walk.open);
}

unsafe extern "C" fn end(data: *mut c_void, _: *const c_char) {
    // SAFETY: as in `start`.
    unsafe { (*data.cast::<Walk>()).open -= 1 };
}

pub fn outline(document: &[u8], salt: u64) -> Result<Outline, Error> {
    let length = c_int::try_from(document.len()).map_err(|_| Fault::TooLarge)?;
    let mut walk = Walk::default();
    // SAFETY: the parser is used only while it lives, and `walk` and `document` outlive it.
    unsafe {
        let parser = XML_ParserCreate(ptr::null());
        if parser.is_null() {
            return Err(Fault::OutOfMemory.into());
        }
        XML_SetHashSalt(parser, salt);
        XML_SetUserData(parser, (&raw mut walk).cast());
        XML_SetElementHandler(parser, start, end);
        let status = XML_Parse(parser, document.as_ptr().cast(), length, 1);
        let offset = XML_GetCurrentByteIndex(parser).max(0) as u64;
        XML_ParserFree(parser);
        if status == XML_STATUS_OK { Ok(walk.outline) } else { Err(Error::Malformed { offset }) }
    }
}
