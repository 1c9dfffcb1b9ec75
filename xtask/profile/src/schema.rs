//! Reads each key's value as its type: all that can be checked in one file alone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use crate::assertions::{self, WrittenAssertion};
use crate::choices::Word;
use crate::document::Node;
use crate::keys::{
    APP, ASSERT, COMPARTMENT, COMPONENT, Keys, MACHINE, NETWORK, SPEC, TOP, VERSION,
};
use crate::limits::{
    self, CALL_TIMEOUT, MAX_DESTINATIONS, MAX_NAME_BYTES, MAX_PORTS, MAX_RESTARTS,
};
use crate::model::is_unicast;
use crate::mount::{self, WrittenMount};
use crate::words::{self, quoted};
use crate::{
    Compartment, Destination, Error, Hardening, Insecure, Machine, Monitor, Network, Port,
};

/// The keys of `[app]` that each say what the application is.
pub(crate) const APP_SOURCES: [&str; 4] = ["component", "path", "sources", "binary"];

/// What a document says, with defaults for what it leaves out. Names and paths are not looked up.
#[derive(Default)]
pub(crate) struct Written<'a> {
    pub app: WrittenApp<'a>,
    pub machine: Machine,
    pub insecure: Insecure,
    pub network: Network,
    pub allow: Vec<Destination>,
    pub mounts: Vec<WrittenMount<'a>>,
    /// Each `[component.NAME]`.
    pub components: Vec<&'a Node>,
    pub compartments: Vec<WrittenCompartment<'a>>,
    pub assertions: Vec<WrittenAssertion<'a>>,
    pub strict: bool,
}

#[derive(Default)]
pub(crate) struct WrittenApp<'a> {
    /// The value of one of [`APP_SOURCES`].
    pub source: Option<&'a Node>,
    pub cflags: Option<&'a Node>,
    pub calls: Option<&'a Node>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub writable_code: bool,
}

pub(crate) struct WrittenCompartment<'a> {
    pub table: &'a Node,
    pub members: &'a [Node],
    /// All but its components.
    pub settings: Compartment,
}

impl<'a> Written<'a> {
    pub fn read(document: &'a Node) -> Result<Self, Error> {
        // First, since another version's keys would mislead.
        if let Some(schema) = document.get("schema")
            && schema.integer()? != VERSION
        {
            let error = words::unsupported("schema", &schema.integer()?.to_string());
            return Err(error.or_at(&schema.at).help(format!("it reads `schema = {VERSION}`")));
        }
        TOP.check(document)?;
        let each = |key| document.read(key, Node::entries).map(Option::unwrap_or_default);
        let app = document.read("app", app)?.unwrap_or_default();
        let (machine, insecure) = document.read("machine", machine)?.unwrap_or_default();
        let insecure = Insecure { writable_code: app.writable_code, ..insecure };
        let (network, allow) = document.read("network", network)?.unwrap_or_default();
        Ok(Self {
            app,
            machine,
            insecure,
            network,
            allow,
            mounts: document.read("mount", mount::read)?.unwrap_or_default(),
            components: each("component")?.into_iter().map(component).collect::<Result<_, _>>()?,
            compartments: (each("compartment")?.into_iter().map(compartment))
                .collect::<Result<_, _>>()?,
            assertions: document.read("assert", assertions)?.unwrap_or_default(),
            strict: document.read("spec", strict)?.unwrap_or_default(),
        })
    }
}

pub(crate) fn texts(list: &Node) -> Result<Vec<String>, Error> {
    list.items()?.iter().map(|item| item.text().map(str::to_owned)).collect()
}

pub(crate) fn word<T: Word>(node: &Node) -> Result<T, Error> {
    T::from_word(&node.key, node.text()?).map_err(|error| error.or_at(&node.at))
}

fn app(table: &Node) -> Result<WrittenApp<'_>, Error> {
    APP.check(table)?;
    let mut sources = table.entries()?.into_iter().filter(|key| APP_SOURCES.contains(&&*key.key));
    let source = sources.next();
    if let (Some(first), Some(second)) = (source, sources.next()) {
        let message = format!("`{}` and `{}` both name the application", first.key, second.key);
        let error = second.key_at.error(message).related(&first.key_at, "first named here");
        return Err(error.help("keep one of `component`, `path`, `sources` and `binary`"));
    }
    for key in ["component", "path", "binary"] {
        table.read(key, Node::text)?;
    }
    for key in ["sources", "cflags", "calls"] {
        table.read(key, texts)?;
    }
    Ok(WrittenApp {
        source,
        cflags: table.get("cflags"),
        calls: table.get("calls"),
        args: table.read("args", texts)?.unwrap_or_default(),
        env: table.read("env", environment)?.unwrap_or_default(),
        writable_code: table.read("insecure-writable-code", Node::boolean)?.unwrap_or_default(),
    })
}

fn environment(table: &Node) -> Result<BTreeMap<String, String>, Error> {
    let variable = |entry: &Node| {
        if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
            return Err(entry.key_at.error("a variable's name cannot be empty or hold `=` or NUL"));
        }
        Ok((entry.key.to_string(), entry.text()?.to_owned()))
    };
    table.entries()?.into_iter().map(variable).collect()
}

fn machine(table: &Node) -> Result<(Machine, Insecure), Error> {
    MACHINE.check(table)?;
    let memory = table.read("memory", |size| size.parsed("size", |t| limits::MEMORY.parse(t)))?;
    let monitor = table.read("monitor", word)?.unwrap_or_default();
    let machine = Machine {
        platform: table.read("platform", word)?.unwrap_or_default(),
        memory_bytes: memory.unwrap_or(Machine::default().memory_bytes),
        ports: table.read("ports", ports)?.unwrap_or_default(),
        monitor,
        iommu: table.read("iommu", Node::boolean)?.unwrap_or(monitor == Monitor::Nested),
        event_log_bytes: table
            .read("event-log", |size| size.parsed("size", |t| limits::EVENT_LOG.parse(t)))?,
    };
    let flag = |key| table.read(key, Node::boolean).map(Option::unwrap_or_default);
    let insecure = Insecure {
        allow_wrpkru: flag("insecure-allow-wrpkru")?,
        keep_registers: flag("insecure-keep-registers")?,
        shared_exchange: flag("insecure-shared-exchange")?,
        skip_conditions: flag("insecure-skip-conditions")?,
        ..Insecure::default()
    };
    Ok((machine, insecure))
}

fn assertions(table: &Node) -> Result<Vec<WrittenAssertion<'_>>, Error> {
    ASSERT.check(table)?;
    assertions::read(table)
}

fn strict(table: &Node) -> Result<bool, Error> {
    SPEC.check(table)?;
    Ok(table.read("strict", Node::boolean)?.unwrap_or_default())
}

fn ports(list: &Node) -> Result<Vec<Port>, Error> {
    let items = list.items()?;
    if let Some(excess) = items.get(MAX_PORTS) {
        return Err(excess.error(format!("more ports than the limit of {MAX_PORTS}")));
    }
    let mut ports = Vec::new();
    for item in items {
        let port: Port = item.parsed("port", str::parse)?;
        if let Some(first) = ports.iter().position(|other| port.clashes_with(other)) {
            let error = item.error(format!("host port {} is forwarded twice", port.host));
            return Err(error.related(&items[first].at, "first forwarded here"));
        }
        ports.push(port);
    }
    Ok(ports)
}

fn destinations(list: &Node) -> Result<Vec<Destination>, Error> {
    if let Some(excess) = list.items()?.get(MAX_DESTINATIONS) {
        return Err(excess.error(format!("more destinations than the limit of {MAX_DESTINATIONS}")));
    }
    list.items()?.iter().map(|item| item.parsed("destination", str::parse)).collect()
}

fn network(table: &Node) -> Result<(Network, Vec<Destination>), Error> {
    NETWORK.check(table)?;
    let host = |node: &Node| {
        node.parsed("address", |text| {
            let address = text.parse::<Ipv4Addr>().ok().filter(|&address| is_unicast(address));
            address.ok_or("expected another machine's IPv4 address, such as `10.0.2.2`".into())
        })
    };
    let address = table.read("address", |node| node.parsed("address", str::parse))?;
    let network = Network {
        address: address.unwrap_or_default(),
        gateway: table.read("gateway", host)?,
        dns: table.read("dns", host)?,
    };
    Ok((network, table.read("allow", destinations)?.unwrap_or_default()))
}

/// Refuses a key written straight under `[component]` or `[compartment]`, with no name between.
fn require_named_table(table: &Node, keys: &Keys) -> Result<(), Error> {
    match table.entries() {
        Ok(_) => keys.check(table),
        Err(error) => Err(error.help(format!("keys go {}", keys.home))),
    }
}

fn component(table: &Node) -> Result<&Node, Error> {
    require_named_table(table, &COMPONENT)?;
    table.read("path", Node::text)?;
    Ok(table)
}

fn compartment(table: &Node) -> Result<WrittenCompartment<'_>, Error> {
    require_named_table(table, &COMPARTMENT)?;
    check_compartment_name(&table.key).map_err(|error| error.or_at(&table.key_at))?;
    table.read("components", texts)?;
    let settings = Compartment {
        name: table.key.to_string(),
        components: Vec::new(),
        isolation: table.read("isolation", word)?.unwrap_or_default(),
        heap_bytes: table.read("heap", |size| size.parsed("size", |t| limits::HEAP.parse(t)))?,
        stack_bytes: table.read("stack", |size| size.parsed("size", |t| limits::STACK.parse(t)))?,
        allocator: table.read("allocator", word)?.unwrap_or_default(),
        hardening: table.read("hardening", hardenings)?.unwrap_or_default(),
        libc_hardening: table.read("libc-hardening", hardenings)?,
        on_fault: table.read("on-fault", word)?.unwrap_or_default(),
        max_restarts: table.read("max-restarts", max_restarts)?,
        call_timeout: table.read("call-timeout", |node| node.parsed("duration", call_timeout))?,
        sharing: table.read("sharing", word)?.unwrap_or_default(),
        window_threshold_bytes: table.read("window-threshold", |size| {
            size.parsed("size", |t| limits::WINDOW_THRESHOLD.parse(t))
        })?,
    };
    let members = table.read("components", Node::items)?.unwrap_or_default();
    Ok(WrittenCompartment { table, members, settings })
}

fn hardenings(list: &Node) -> Result<BTreeSet<Hardening>, Error> {
    list.items()?.iter().map(word).collect()
}

fn max_restarts(node: &Node) -> Result<u32, Error> {
    let count =
        u32::try_from(node.integer()?).ok().filter(|count| (1..=MAX_RESTARTS).contains(count));
    count.ok_or_else(|| node.error(format!("`max-restarts` must be from 1 to {MAX_RESTARTS}")))
}

fn call_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text.trim())
        .map_err(|_| "expected a number and a unit, such as `500ms` or `2s`".to_owned())?;
    let [shortest, longest] =
        [CALL_TIMEOUT.start(), CALL_TIMEOUT.end()].map(|end| humantime::format_duration(*end));
    CALL_TIMEOUT
        .contains(&timeout)
        .then_some(timeout)
        .ok_or(format!("it must be from {shortest} to {longest}"))
}

fn check_compartment_name(name: &str) -> Result<(), Error> {
    let is_valid = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.len() <= MAX_NAME_BYTES
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    if name == "monitor" {
        return Err(Error::new("the compartment name `monitor` is reserved"));
    }
    if is_valid(name) {
        return Ok(());
    }
    let error = Error::new(format!("invalid compartment name {}", quoted(name))).help(format!(
        "a name matches [a-z][a-z0-9-]* and has at most {MAX_NAME_BYTES} characters"
    ));
    let meant = name.to_ascii_lowercase().replace(['_', ' '], "-");
    Err(if is_valid(&meant) { error.help(format!("did you mean `{meant}`?")) } else { error })
}
