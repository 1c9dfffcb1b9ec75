//! `boot PLATFORM IMAGE RESULT network|alone [ARGUMENT..]` launches an image that is already built.
//!
//! The tool runs only what it has built itself, and some tests run a copy that they have altered.
//! The folder that `BOOT_DATA_FOLDER` names, if any, is writable at `/data`.
//! `BOOT_PROGRAM` is the application's name, or the guest's path of the program to load.
//! `BOOT_PORT` is a port to forward, as `--port` takes it.
//! `BOOT_ROGUE` is `NAME:SECONDS`: a second VM, whose image has its name, and its `call-timeout`.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use abi::call::Rights;
use launch::Options;
use profile::{Mount, MountKind, Profile, Vm};

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    let words: Vec<_> = env::args_os().skip(1).collect();
    let [platform, image, result, link, arguments @ ..] = &words[..] else {
        panic!("too few arguments: {words:?}");
    };
    let data = env::var_os("BOOT_DATA_FOLDER").map(|folder| Mount {
        guest: "/data".into(),
        kind: MountKind::Host,
        folder: folder.into(),
        writable: true,
    });
    let program = env::var_os("BOOT_PROGRAM").unwrap_or("test".into());
    let mut options = Options {
        mounts: data.into_iter().collect(),
        ports: env::var("BOOT_PORT").iter().map(|port| port.parse().unwrap()).collect(),
        images: vec![image.into()],
        platform: platform.to_str().unwrap().parse().unwrap(),
        arguments: [&program].into_iter().chain(arguments).cloned().collect(),
        network: (link == "network").then(Default::default),
        timeout: Some(TIMEOUT),
        result: Some(result.into()),
        ..Options::from_profile(&Profile::default())
    };
    if let Ok(rogue) = env::var("BOOT_ROGUE") {
        let (name, seconds) = rogue.split_once(':').unwrap();
        let vm = |name: &str, rights, call_timeout| Vm {
            name: name.into(),
            compartments: vec![name.into()],
            rights,
            max_restarts: 0,
            call_timeout,
            strangers: Vec::new(),
        };
        let timeout = Duration::from_secs(seconds.parse().unwrap());
        options.images.push(name.into());
        options.vms = vec![
            vm("app", Rights::APPLICATION | Rights::CONSOLE, None),
            vm(name, Rights::NET_DEVICE, Some(timeout)),
        ];
    }
    launch::run(&options).unwrap_or_else(|error| panic!("cannot launch: {error}")).status.into()
}
