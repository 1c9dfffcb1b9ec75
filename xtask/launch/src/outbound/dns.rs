//! The guest's name server (RFC 1035).
//!
//! No query is passed on. A listed name, and nothing else of the query, goes to the host's resolver.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use profile::Hosts;
use simple_dns::rdata::RData;
use simple_dns::{
    CLASS, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, Question, RCODE, ResourceRecord, TYPE,
};

use super::packets::Flow;
use super::refusals::Refusals;
use super::resolver::LookupError;
use super::{Policy, Resolve};

/// Each takes a thread. More wait their turn.
const MAX_LOOKUPS: usize = 16;
/// Queries past this fail.
pub(super) const MAX_WAITING: usize = 1024;
/// With the longest name, this many fit in 512 bytes, so no answer has to be asked for over TCP.
pub(super) const MAX_ANSWERS: usize = 15;
/// The host's resolver does not give the real one.
const TIME_TO_LIVE_SECONDS: u32 = 30;
const MAX_QUERY_BYTES: usize = 512;

type Finding = (String, Result<Vec<Ipv4Addr>, LookupError>);

struct Query {
    id: u16,
    question: Question<'static>,
    wants_recursion: bool,
}

impl Query {
    fn reply(&self, code: RCODE, addresses: &[Ipv4Addr]) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        if self.wants_recursion {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        *reply.rcode_mut() = code;
        reply.questions.push(self.question.clone());
        reply.answers.extend(addresses.iter().map(|&address| {
            let name = self.question.qname.clone();
            ResourceRecord::new(name, CLASS::IN, TIME_TO_LIVE_SECONDS, RData::A(address.into()))
        }));
        reply.build_bytes_vec_compressed().ok()
    }

    /// In lower case. A byte that no host's name holds, such as a dot within a label, is escaped.
    fn name(&self) -> String {
        let escape = |&byte: &u8| match byte {
            b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
                char::from(byte.to_ascii_lowercase()).to_string()
            }
            _ => format!("\\x{byte:02x}"),
        };
        let labels = self.question.qname.as_bytes().map(|label| label.iter().map(escape).collect());
        labels.collect::<Vec<String>>().join(".")
    }

    fn asks_for(&self, kind: TYPE) -> bool {
        self.question.qtype == QTYPE::TYPE(kind) && self.question.qclass == QCLASS::CLASS(CLASS::IN)
    }
}

pub(super) struct Dns {
    resolve: Resolve,
    wake: Arc<dyn Fn() + Send + Sync>,
    findings: (Sender<Finding>, Receiver<Finding>),
    /// Queries for one name share a lookup.
    waiting: HashMap<String, Vec<(Flow, Query)>>,
    waiting_count: usize,
    unstarted: VecDeque<String>,
    running: usize,
}

impl Dns {
    /// `wake` is called from another thread when [`Self::finished`] has something.
    pub(super) fn new(resolve: Resolve, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        Self {
            resolve,
            wake,
            findings: mpsc::channel(),
            waiting: HashMap::new(),
            waiting_count: 0,
            unstarted: VecDeque::new(),
            running: 0,
        }
    }

    /// The reply, unless it has to wait for a lookup or the message is no query.
    pub(super) fn ask(
        &mut self,
        flow: Flow,
        message: &[u8],
        policy: &Policy,
        refusals: &mut Refusals,
    ) -> Option<Vec<u8>> {
        let packet = Packet::parse(Some(message).filter(|it| it.len() <= MAX_QUERY_BYTES)?).ok()?;
        let [question] = &packet.questions[..] else { return None };
        if packet.has_flags(PacketFlag::RESPONSE) || packet.opcode() != OPCODE::StandardQuery {
            return None;
        }
        let query = Query {
            id: packet.id(),
            question: question.clone().into_owned(),
            wants_recursion: packet.has_flags(PacketFlag::RECURSION_DESIRED),
        };
        let name = query.name();
        let fixed = match &name[..] {
            Hosts::HOST_NAME => Some(policy.gateway()),
            "localhost" => Some(Ipv4Addr::LOCALHOST),
            _ => None,
        };
        if fixed.is_none() && !(Hosts::is_name(&name) && policy.may_look_up(&name)) {
            // No entry would get the guest any other kind of record.
            if query.asks_for(TYPE::A) {
                refusals.name(&name);
            }
            return query.reply(RCODE::NameError, &[]);
        }
        if !query.asks_for(TYPE::A) {
            return query.reply(RCODE::NoError, &[]);
        } else if let Some(address) = fixed {
            return query.reply(RCODE::NoError, &[address]);
        } else if self.waiting_count == MAX_WAITING {
            return query.reply(RCODE::ServerFailure, &[]);
        }
        if !self.waiting.contains_key(&name) {
            self.unstarted.push_back(name.clone());
        }
        self.waiting.entry(name).or_default().push((flow, query));
        self.waiting_count += 1;
        self.start_lookups();
        None
    }

    fn start_lookups(&mut self) {
        while self.running < MAX_LOOKUPS
            && let Some(name) = self.unstarted.pop_front()
        {
            self.running += 1;
            let (findings, wake) = (self.findings.0.clone(), self.wake.clone());
            let report = move |finding| {
                // The run may have ended meanwhile.
                let _ = findings.send(finding);
                wake();
            };
            let (resolve, asked, their_report) =
                (self.resolve.clone(), name.clone(), report.clone());
            let look_up = move || their_report((asked.clone(), resolve(&asked)));
            if thread::Builder::new().name("lookup".into()).spawn(look_up).is_err() {
                report((name, Err(LookupError::Failed)));
            }
        }
    }

    /// The replies whose lookups have ended. Their addresses are open from now on.
    pub(super) fn finished(&mut self, policy: &mut Policy) -> Vec<(Flow, Vec<u8>)> {
        let mut replies = Vec::new();
        while let Ok((name, found)) = self.findings.1.try_recv() {
            self.running -= 1;
            let (code, addresses) = match found {
                Ok(mut addresses) => {
                    let mut seen = HashSet::new();
                    addresses.retain(|&address| seen.insert(address));
                    addresses.truncate(MAX_ANSWERS);
                    (RCODE::NoError, policy.learn(&name, &addresses))
                }
                Err(LookupError::NoSuchName) => (RCODE::NameError, Vec::new()),
                Err(LookupError::Failed) => (RCODE::ServerFailure, Vec::new()),
            };
            for (flow, query) in self.waiting.remove(&name).unwrap_or_default() {
                self.waiting_count -= 1;
                replies.extend(query.reply(code, &addresses).map(|reply| (flow, reply)));
            }
        }
        self.start_lookups();
        replies
    }
}
