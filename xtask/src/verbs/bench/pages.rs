//! Files for nginx to serve, and a client that checks every byte of them.

use std::io::{self, Read, Write};
use std::{fs, iter};

use tempfile::TempDir;

use super::machine::field;
use super::resp::expect;
use super::server::Server;
use super::subject::Subject;
use super::{Machine, unexpected};
use crate::failure::Failure;

pub const PORT: u16 = 80;
const MAX_HEAD_BYTES: usize = 1024;

/// Each file is named by its number, and no two are alike. Removed on drop.
pub struct Pages {
    folder: TempDir,
    contents: Vec<Vec<u8>>,
}

/// What nginx said that it will do with the connection.
#[derive(Debug, PartialEq)]
pub enum Next {
    KeepOpen,
    Close,
}

pub fn noise(dice: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    dice.fill(&mut bytes);
    bytes
}

/// Starts an image of nginx.
pub fn start(machine: &Machine, subject: &Subject) -> io::Result<Server> {
    let guest = subject.guest.as_ref().expect("it is an image");
    let mut server = Server::guest(&mut guest.server(machine))?;
    server.await_listener(PORT).map(|()| server)
}

impl Pages {
    /// Each of `kinds` is a number of files, and their size in bytes.
    pub fn write(kinds: &[(usize, usize)]) -> Result<Self, Failure> {
        let mut dice = fastrand::Rng::with_seed(1);
        let sizes = kinds.iter().flat_map(|&(count, bytes)| iter::repeat_n(bytes, count));
        let contents: Vec<_> = sizes.map(|bytes| noise(&mut dice, bytes)).collect();
        let folder = tempfile::tempdir().map_err(Failure::during("make a folder"))?;
        for (number, content) in contents.iter().enumerate() {
            fs::write(folder.path().join(number.to_string()), content)
                .map_err(Failure::during("write a file to serve"))?;
        }
        Ok(Self { folder, contents })
    }

    /// The override that has a shipped profile of nginx serve them, with its own configuration.
    pub fn mounts(&self) -> String {
        let configuration = crate::root().join("profiles/nginx/conf");
        super::nginx::embedding(&[("/etc/nginx", &configuration), ("/www", self.folder.path())])
    }

    pub fn count(&self) -> usize {
        self.contents.len()
    }

    pub fn request(number: usize, connection: &str) -> String {
        format!("GET /{number} HTTP/1.1\r\nHost: bench\r\nConnection: {connection}\r\n\r\n")
    }

    /// `connection` is the value of that header.
    pub fn fetch(
        &self,
        mut stream: impl Read + Write,
        number: usize,
        connection: &str,
    ) -> io::Result<Next> {
        stream.write_all(Self::request(number, connection).as_bytes())?;
        check(stream, &self.contents[number])
    }
}

fn check(mut stream: impl Read, content: &[u8]) -> io::Result<Next> {
    let (mut start, mut filled) = ([0; MAX_HEAD_BYTES], 0);
    let (head, body) = loop {
        let count = stream.read(&mut start[filled..])?;
        filled += count;
        match start[..filled].windows(4).position(|bytes| bytes == b"\r\n\r\n") {
            Some(end) => break (String::from_utf8_lossy(&start[..end]), &start[end + 4..filled]),
            None if count > 0 => {}
            None => return Err(unexpected("a reply", &String::from_utf8_lossy(&start[..filled]))),
        }
    };
    let is_whole = field(&head, "Content-Length") == Some(&content.len().to_string());
    if !head.starts_with("HTTP/1.1 200 ") || !is_whole || body.len() > content.len() {
        return Err(unexpected(&format!("a file of {} bytes", content.len()), &head));
    }
    expect(body.chain(stream), content)?;
    Ok(if field(&head, "Connection") == Some("close") { Next::Close } else { Next::KeepOpen })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_passes_only_with_its_status_length_and_bytes() {
        let reply = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\npage";
        let with = |from, to| check(reply.replace(from, to).as_bytes(), b"page").ok();
        assert_eq!(with("close", "close"), Some(Next::Close));
        assert_eq!(with("close", "keep-alive"), Some(Next::KeepOpen));
        for (from, to) in
            [("200", "404"), (": 4", ": 5"), ("page", "pale"), ("page", "pag"), ("page", "pages")]
        {
            assert_eq!(with(from, to), None, "{to}");
        }
    }
}
