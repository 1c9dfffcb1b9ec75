//! Users keep their checkpoints, so nothing that these tests expect may change.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use abi::boot::{self, Setting};
use abi::checkpoint::{self, Frame, Pages, Probe, Verdict};
use profile::Platform;

use super::file::Writer;
use super::*;
use crate::Accelerator;

/// Written from the tables in docs/checkpoints.md, and not by [`Writer`]. Its image is only text.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/checkpoint/version-1.checkpoint");

#[test]
fn a_file_of_version_1_opens_whole() {
    let checkpoint = Checkpoint::open(VERSION_1.as_ref()).unwrap();
    let options = checkpoint.options();
    assert_eq!((options.platform, options.accelerator), (Platform::Qemu, Some(Accelerator::Tcg)));
    assert_eq!(options.memory_bytes, 64 << 20);
    assert_eq!(options.arguments, [OsStr::new("/opt/program"), OsStr::from_bytes(b"\xff")]);
    assert_eq!(options.environment, [("TZ".into(), "UTC".into())]);
    let network = options.network.unwrap();
    assert_eq!(network.address.to_string(), "10.1.0.5/16");
    assert_eq!((network.gateway, network.dns), (Some([10, 1, 0, 1].into()), None));
    assert_eq!(options.allow, ["db.example.org:5432".parse().unwrap()]);
    assert_eq!((options.ports, options.tap), (vec!["53:5353/udp".parse().unwrap()], None));
    let [data, carried] = &options.mounts[..] else { panic!("{:?}", options.mounts) };
    assert_eq!(
        (&*data.guest, &*data.folder, data.writable),
        ("/data", Path::new("/srv/data"), true)
    );
    assert_eq!((&*carried.guest, carried.writable), ("/opt", false));
    assert_eq!(std::fs::read(carried.folder.join("program")).unwrap(), b"a program");
    assert_eq!(std::fs::read(&options.images[0]).unwrap(), b"an image");
    assert_eq!(checkpoint.contents.whole(Part::State).unwrap(), b"a state in two blocks");
}

#[test]
fn a_file_that_is_changed_or_cut_anywhere_is_refused() {
    let whole = std::fs::read(VERSION_1).unwrap();
    for offset in 0..whole.len() {
        let mut changed = whole.clone();
        changed[offset] ^= 1;
        assert!(Contents::check(changed).is_err(), "changed at {offset}");
        assert!(Contents::check(whole[..offset].into()).is_err(), "cut at {offset}");
    }
    assert!(Contents::check(whole).is_ok());
}

#[test]
fn what_is_written_reads_back_across_blocks() {
    let state: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat(10_000);
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, 1).unwrap();
    writer.add(Part::Description, b"{}").and_then(|()| writer.add(Part::Image, b"image")).unwrap();
    state.chunks(40_000).for_each(|piece| writer.add(Part::State, piece).unwrap());
    writer.finish().unwrap();
    let contents = Contents::check(file).unwrap();
    assert!(contents.whole(Part::State).unwrap() == state);
    assert_eq!(contents.whole(Part::Image).unwrap(), b"image");
}

#[test]
fn the_launcher_speaks_protocol_1() {
    use Setting::*;
    let settings =
        [Argument, Environment, Address, Gateway, Dns, Trace, Terminal, Memory, LaunchTime, Mount];
    let extras =
        [boot::ExtraSetting::Meter, boot::ExtraSetting::Channel, boot::ExtraSetting::Restore];
    assert_eq!(extras.map(boot::ExtraSetting::key), ["meter", "channel", "restore"]);
    assert_eq!(
        settings.map(Setting::key).join(" "),
        "argument environment address gateway dns trace terminal memory launch-time mount"
    );
    let descriptors =
        [boot::SETTINGS_FD, boot::REPORT_FD, boot::TAP_FD, boot::RULESET_FD, boot::FIRST_FOLDER_FD];
    assert_eq!((descriptors, boot::STDIO_PORT, boot::EXIT_PORT), ([3, 4, 5, 6, 7], 1, 0xf4));
    assert_eq!(boot::TAP_MAC, [0x52, 0x54, 0x00, 0xca, 0x15, 0x50]);
    let requests = [boot::request::TERMINATE, boot::request::INPUT_END, boot::request::BOOT_TIME];
    assert_eq!(requests, ["terminate", "input-end", "boot-time"]);
    let report = [boot::report::READY, boot::report::CAUSE, boot::report::STATUS];
    assert_eq!(report, ["ready", "cause", "status"]);
    assert_eq!([checkpoint::REQUEST, checkpoint::CAUSE], ["checkpoint"; 2]);
    let frames = [Frame::State, Frame::Probe, Frame::End, Frame::Refusal];
    assert_eq!(frames.map(|frame| frame as u8), [1, 2, 3, 4]);
    assert_eq!([Verdict::Continue as u8, Verdict::Stop as u8], [1, 2]);
    assert_eq!([size_of::<Probe>(), size_of::<Pages>()], [24, 520]);
}
