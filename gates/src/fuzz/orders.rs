//! What the host asks of this run, in the values of [`Setting::Fuzz`].

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use monitor::Setting;

/// The first value: `caller|callee COMPONENT SEED CALLS`.
pub struct Orders {
    pub hostile_caller: bool,
    pub component: String,
    pub seed: u64,
    pub calls: u64,
}

/// Each later value: `GATE`, which is not to be called, or `GATE PARAMETER BELOW EXCEPT..`.
pub struct Limit {
    pub gate: String,
    pub parameter: Option<String>,
    pub below: u64,
    pub except: Vec<u64>,
}

fn setting(index: usize) -> Option<String> {
    let mut value = vec![0; monitor::setting(Setting::Fuzz, index, &mut []).ok()?];
    monitor::setting(Setting::Fuzz, index, &mut value).ok()?;
    String::from_utf8(value).ok()
}

impl Orders {
    pub fn read() -> Option<Self> {
        let text = setting(0)?;
        let mut words = text.split(' ');
        Some(Self {
            hostile_caller: words.next()? == "caller",
            component: words.next()?.into(),
            seed: words.next()?.parse().ok()?,
            calls: words.next()?.parse().ok()?,
        })
    }
}

impl Limit {
    pub fn read_all() -> Vec<Self> {
        let parse = |text: String| {
            let mut words = text.split(' ');
            let (gate, parameter) = (words.next()?.into(), words.next().map(Into::into));
            let mut numbers = words.filter_map(|word| word.parse().ok());
            let below = numbers.next().unwrap_or(0);
            Some(Self { gate, parameter, below, except: numbers.collect() })
        };
        (1..).map_while(setting).filter_map(parse).collect()
    }
}
