//! The first line of a script, read as Linux's `binfmt_script` reads it.

use crate::errno::{ENOEXEC, Result, require};

/// Linux's `BINPRM_BUF_SIZE`.
const LINE_BYTES: usize = 256;

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn without_leading_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|it| is_blank(it)).count()..]
}

fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The interpreter of a file that starts with `head`, which starts with `#!`, and its one argument.
pub fn parse(head: &[u8]) -> Result<(&[u8], Option<&[u8]>)> {
    let text = head.get(2..head.len().min(LINE_BYTES)).ok_or(ENOEXEC)?;
    let whole = before_nul(text);
    let line = match whole.iter().position(|&byte| byte == b'\n') {
        Some(end) => &whole[..end],
        None if whole.len() < LINE_BYTES - 2 => whole,
        None => {
            // The argument may be cut short, but not the name.
            require(without_leading_blanks(whole).iter().any(is_blank), ENOEXEC)?;
            &whole[..whole.len() - 1]
        }
    };
    let line = without_leading_blanks(line);
    let line = &line[..line.len() - line.iter().rev().take_while(|it| is_blank(it)).count()];
    require(!line.is_empty(), ENOEXEC)?;
    Ok(match line.iter().position(is_blank) {
        Some(end) => (&line[..end], Some(without_leading_blanks(&line[end..]))),
        None => (line, None),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_follows_the_name_is_one_argument() {
        assert_eq!(parse(b"#!/bin/sh\nrest"), Ok((&b"/bin/sh"[..], None)));
        assert_eq!(parse(b"#! \t/bin/sh \t"), Ok((&b"/bin/sh"[..], None)));
        assert_eq!(parse(b"#!env  a b \n"), Ok((&b"env"[..], Some(&b"a b"[..]))));
        assert_eq!(parse(b"#!  \n/bin/sh"), Err(ENOEXEC));
    }

    #[test]
    fn a_long_line_loses_the_end_of_its_argument_but_never_of_its_name() {
        let long = |start: &[u8]| [start, &[b'x'; 300]].concat();
        assert_eq!(parse(&long(b"#!a ")), Ok((&b"a"[..], Some(&[b'x'; 251][..]))));
        assert_eq!(parse(&long(b"#! a")), Err(ENOEXEC));
    }
}
