//! The policy, the name server over a mock resolver, and frames that no sound guest would send.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use profile::Protocol::{Tcp, Udp};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Label, Name, Question, RCODE, TYPE};

use super::dns::{Dns, MAX_ANSWERS, MAX_WAITING};
use super::packets::{self, Flow, Packet};
use super::policy::MAX_LEARNED;
use super::refusals::{MAX_NOTICES, Refusals};
use super::resolver::LookupError;
use super::{Outbound, Policy, Setup, resolve_on_host};
use crate::network::{Intercept, PRIVATE_TAP, Subnet, private_link};

const PATIENCE: Duration = Duration::from_secs(60);
const GUEST: SocketAddrV4 = SocketAddrV4::new(Subnet::DEFAULT.guest, 4000);
const QUERIES: Flow = Flow { guest: GUEST, remote: SocketAddrV4::new(Subnet::DEFAULT.host, 53) };
const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

fn policy(allow: &[&str]) -> Policy {
    let allow: Vec<_> = allow.iter().map(|entry| entry.parse().unwrap()).collect();
    Policy::new(&allow, Subnet::DEFAULT)
}

/// Where a TCP connection to `remote` leads.
fn leads(policy: &Policy, remote: &str) -> Option<String> {
    policy.permits(remote.parse().unwrap(), Tcp).map(|server| server.to_string())
}

#[test]
fn a_block_and_a_range_end_where_they_say() {
    let policy = policy(&["192.0.2.4/30:80-81"]);
    for remote in ["192.0.2.4:80", "192.0.2.7:81"] {
        assert_eq!(leads(&policy, remote).unwrap(), remote);
        assert_eq!(policy.permits(remote.parse().unwrap(), Udp), None);
    }
    for remote in ["192.0.2.3:80", "192.0.2.8:80", "192.0.2.4:79", "192.0.2.4:82"] {
        assert_eq!(leads(&policy, remote), None);
    }
}

#[test]
fn the_hosts_loopback_and_link_local_addresses_must_be_listed_as_such() {
    let wide = policy(&["*:*", "0.0.0.0/0:*", "126.0.0.0/7:*", "169.254.0.0/15:*"]);
    assert!(leads(&wide, "192.0.2.1:80").is_some());
    for (remote, entry, server) in [
        ("10.0.2.2:80", "localhost:80", "127.0.0.1:80"),
        ("10.0.2.2:80", "10.0.2.2:80", "127.0.0.1:80"),
        ("198.19.0.53:80", "127.0.0.0/8:80", "127.0.0.53:80"),
        ("169.254.1.1:80", "169.254.0.0/16:80", "169.254.1.1:80"),
    ] {
        assert_eq!(leads(&wide, remote), None);
        assert_eq!(leads(&policy(&[entry]), remote).unwrap(), server);
    }
    for remote in ["0.0.0.0:80", "224.0.0.1:80", "255.255.255.255:80", "10.0.2.255:80"] {
        assert_eq!(leads(&wide, remote), None);
    }
}

#[test]
fn a_wildcard_does_not_follow_a_name_to_where_an_exact_entry_would() {
    let local = Ipv4Addr::new(169, 254, 1, 1);
    let addresses = [SERVER, Ipv4Addr::LOCALHOST, local, Ipv4Addr::UNSPECIFIED];
    let answers = |entry| policy(&[entry]).learn("a.b.test", &addresses);
    assert_eq!(answers("a.b.test:80"), [SERVER, Subnet::DEFAULT.host, local]);
    assert_eq!(answers("*.b.test:80"), [SERVER, Subnet::DEFAULT.host]);
    assert_eq!(answers("*:80"), [SERVER]);
}

#[test]
fn an_address_that_the_guest_cannot_name_is_found() {
    assert!(policy(&["localhost:1", "127.0.1.1:1", "10.0.2.2:1"]).entry_out_of_reach().is_none());
    for entry in ["10.0.2.15:1", "127.1.0.1:1"] {
        assert_eq!(policy(&[entry]).entry_out_of_reach().unwrap().to_string(), entry);
    }
}

#[test]
fn the_oldest_learned_address_makes_room() {
    let mut policy = policy(&["a.test:80"]);
    let addresses: Vec<_> =
        (0..=MAX_LEARNED as u32).map(|n| Ipv4Addr::from(11 << 24 | n)).collect();
    policy.learn("a.test", &addresses);
    assert_eq!(leads(&policy, "11.0.0.0:80"), None);
    assert!(leads(&policy, "11.0.0.1:80").is_some());
}

struct NameServer {
    dns: Dns,
    policy: Policy,
    refusals: Refusals,
    woken: Receiver<()>,
    /// The names that the resolver has heard of, and what the user has been told.
    asked: Receiver<String>,
    told: Receiver<String>,
}

impl NameServer {
    fn new(
        allow: &[&str],
        resolve: impl Fn(&str) -> Result<Vec<Ipv4Addr>, LookupError> + Send + Sync + 'static,
    ) -> Self {
        let (wake, woken) = mpsc::channel();
        let ((ask, asked), (tell, told)) = (mpsc::channel(), mpsc::channel());
        let resolve = Arc::new(move |name: &str| {
            ask.send(name.into()).unwrap();
            resolve(name)
        });
        let dns = Dns::new(resolve, Arc::new(move || _ = wake.send(())));
        let refusals = Refusals::new(Box::new(move |text| tell.send(text.into()).unwrap()));
        Self { dns, policy: policy(allow), refusals, woken, asked, told }
    }

    fn send(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        self.dns.ask(QUERIES, message, &self.policy, &mut self.refusals)
    }

    fn wait(&mut self) -> Vec<(Flow, Vec<u8>)> {
        self.woken.recv_timeout(PATIENCE).unwrap();
        self.dns.finished(&mut self.policy)
    }

    fn ask(&mut self, name: &str, kind: TYPE) -> (RCODE, Vec<Ipv4Addr>) {
        read(&self.send(&query(name, kind)).unwrap_or_else(|| self.wait().remove(0).1))
    }
}

/// A `|` in `name` is a dot within a label.
fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let label = |text: &str| Label::new_unchecked(text.replace('|', ".").into_bytes());
    let name = Name::new_with_labels(&name.split('.').map(label).collect::<Vec<_>>());
    let mut packet = simple_dns::Packet::new_query(7);
    packet.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().unwrap()
}

fn read(reply: &[u8]) -> (RCODE, Vec<Ipv4Addr>) {
    assert!(reply.len() <= 512);
    let reply = simple_dns::Packet::parse(reply).unwrap();
    assert_eq!((reply.id(), reply.questions.len()), (7, 1));
    let addresses = reply.answers.iter().map(|answer| match &answer.rdata {
        RData::A(record) => record.address.into(),
        other => panic!("{other:?}"),
    });
    (reply.rcode(), addresses.collect())
}

#[test]
fn the_resolver_hears_only_of_listed_names() {
    let mut server = NameServer::new(&["a.test:80", "*.b.test:80"], |_| Ok(vec![SERVER]));
    for name in ["x.a.test", "xa.test", "a.test.x", "b.test", "xb.test", "a|test", "x y.b.test"] {
        for kind in [TYPE::A, TYPE::AAAA, TYPE::TXT] {
            assert_eq!(server.ask(name, kind), (RCODE::NameError, vec![]), "{name}");
        }
    }
    assert_eq!(server.ask("a.test", TYPE::AAAA), (RCODE::NoError, vec![]));
    assert_eq!(leads(&server.policy, "192.0.2.1:80"), None);
    for name in ["A.Test", "x.y.b.test"] {
        assert_eq!(server.ask(name, TYPE::A), (RCODE::NoError, vec![SERVER]));
    }
    assert_eq!(server.asked.try_iter().collect::<Vec<_>>(), ["a.test", "x.y.b.test"]);
    assert!(leads(&server.policy, "192.0.2.1:80").is_some());
}

#[test]
fn the_resolvers_failures_are_told_apart_and_a_long_answer_fits() {
    let mut server = NameServer::new(&["*.test:80"], |name| match name {
        "gone.test" => Err(LookupError::NoSuchName),
        "down.test" => Err(LookupError::Failed),
        _ => Ok((2..100).map(|n| Ipv4Addr::new(192, 0, 2, n / 2)).collect()),
    });
    assert_eq!(server.ask("gone.test", TYPE::A).0, RCODE::NameError);
    assert_eq!(server.ask("down.test", TYPE::A).0, RCODE::ServerFailure);
    let addresses = server.ask(&("a.".repeat(123) + "bc.test"), TYPE::A).1;
    assert_eq!(addresses.len(), MAX_ANSWERS);
    assert!(addresses.is_sorted_by(|a, b| a < b));
}

#[test]
fn a_slow_lookup_holds_up_no_other_and_its_queries_are_bounded() {
    let release = Arc::new(Barrier::new(2));
    let theirs = release.clone();
    let mut server = NameServer::new(&["*.test:80"], move |name| {
        (name == "slow.test").then(|| theirs.wait());
        Ok(vec![SERVER])
    });
    let slow = query("slow.test", TYPE::A);
    assert_eq!(server.send(&slow), None);
    assert_eq!(server.ask("quick.test", TYPE::A).1, [SERVER]);
    (1..MAX_WAITING).for_each(|_| assert_eq!(server.send(&slow), None));
    assert_eq!(read(&server.send(&slow).unwrap()).0, RCODE::ServerFailure);
    release.wait();
    assert_eq!(server.wait().len(), MAX_WAITING);
    assert_eq!(server.asked.try_iter().count(), 2);
}

#[test]
fn refusals_are_told_once_escaped_and_bounded() {
    let mut server = NameServer::new(&[], |_| unreachable!());
    (0..2).for_each(|_| drop(server.ask("\x1b[2J\n\".test", TYPE::A)));
    let expected = r#"refused to look up "\x1b\x5b2j\x0a\x22.test", which is not a host's name"#;
    assert_eq!(server.told.try_iter().collect::<Vec<_>>(), [expected]);
    (0..100).for_each(|number| drop(server.ask(&format!("n{number}.test"), TYPE::A)));
    let told: Vec<_> = server.told.try_iter().collect();
    assert_eq!(told.len(), MAX_NOTICES);
    assert_eq!(told.last().unwrap(), "further refusals are not reported");
}

#[test]
fn no_damage_to_a_query_panics_or_reaches_the_resolver() {
    let mut server = NameServer::new(&["listed.example:80"], |_| unreachable!());
    let whole = packets::datagram(GUEST, QUERIES.remote, &query("a.test", TYPE::A));
    for at in 0..whole.len() {
        assert!(Packet::parse(&whole[..at]).is_none());
        for byte in 0..=u8::MAX {
            let damaged = [&whole[..at], &[byte], &whole[at + 1..]].concat();
            if let Some(packets::Content::Datagram(message)) =
                Packet::parse(&damaged).map(|packet| packet.content)
            {
                server.send(message);
            }
        }
    }
    assert_eq!(server.asked.try_iter().count(), 0);
}

#[test]
fn the_hosts_resolver_knows_localhost() {
    assert!(resolve_on_host("localhost").unwrap().contains(&Ipv4Addr::LOCALHOST));
}

#[test]
fn forged_frames_reach_only_what_is_listed() {
    let Ok((namespace, tap)) = private_link(Subnet::DEFAULT)
        .inspect_err(|why| crate::notice(format_args!("TEST NOT RUN, as {why}")))
    else {
        return;
    };
    let [listed, other] = [(); 2].map(|()| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let [listed_port, other_port] = [&listed, &other].map(|it| it.local_addr().unwrap().port());
    let told = Arc::new(Mutex::new(Vec::new()));
    let theirs = told.clone();
    let outbound = Outbound::start(Setup {
        intercept: Intercept::new(namespace, PRIVATE_TAP, &tap, Subnet::DEFAULT).unwrap(),
        policy: policy(&[&format!("localhost:{listed_port}/udp")]),
        name_server: None,
        resolve: Arc::new(|_| unreachable!()),
        forwarded: Vec::new(),
        serves_dhcp: false,
        tell: Box::new(move |text| theirs.lock().unwrap().push(text.to_owned())),
    });
    let send = |from, to, port, text: &[u8]| {
        // The device's own header, then Ethernet's.
        let headers = [&[0; 12][..], &[0xff; 6], &abi::boot::TAP_MAC, &[8, 0]].concat();
        let packet = packets::datagram(from, SocketAddrV4::new(to, port), text);
        rustix::io::write(&tap, &[headers, packet].concat()).unwrap();
    };
    let gateway = Subnet::DEFAULT.host;
    for to in [gateway, Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED, [198, 19, 0, 1].into()] {
        send(GUEST, to, other_port, b"forged");
    }
    send(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 4000), gateway, listed_port, b"forged");
    send(GUEST, gateway, listed_port, b"lawful");

    let mut room = [0; 6];
    listed.set_read_timeout(Some(PATIENCE)).unwrap();
    listed.recv(&mut room).unwrap();
    assert_eq!(&room, b"lawful");
    drop(outbound.unwrap());
    other.set_nonblocking(true).unwrap();
    other.recv(&mut room).unwrap_err();
    assert!(told.lock().unwrap()[0].contains(&format!("\"localhost:{other_port}/udp\"")));
}
