//! What `run` refuses before it builds.

use std::net::TcpListener;

use serde_json::Value;

use crate::Desk;

#[test]
fn a_bad_command_line_exits_2() {
    let desk = Desk::new();
    for (options, cause) in [
        ("--prot 1:2", "--port"),
        ("--port 6379", "HOST:GUEST"),
        ("--port 1:2 --tap tap0", "cannot be used with"),
        ("--ip 10.0.0.2", "address and prefix"),
        ("--ip 10.0.0.2/24", "does not use the network"),
        ("--env NAME", "NAME=VALUE"),
        ("--memory 1K", "from 8 MiB to 64 GiB"),
        ("--timeout 0", "above 0"),
        ("--timeout nan", "above 0"),
        ("--timeout 1e30", "above 0"),
        ("--accel hvf", "`kvm` or `tcg`"),
        ("--inject-fault sytem", "did you mean `system`?"),
        ("--inject-fault app --inject-fault console:2", "did you mean `system`, which holds it?"),
        ("--inject-fault system:0.009", "seconds from 0.01"),
        ("--inject-fault system:", "seconds from 0.01"),
        ("--inject-fault system:nan", "seconds from 0.01"),
        ("--platform xen --gdb", "is for the `qemu` and `linux` platforms"),
    ] {
        desk.caisson(&format!("run --profile hello {options}")).expect(2, &[cause]);
    }
}

#[test]
fn a_taken_port_is_named() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port();
    let ending = Desk::new().caisson(&format!("run --profile redis --port {port}:6379"));
    ending.expect(125, &[&format!("port {port}"), "in use"]);
}

#[test]
fn a_run_that_never_began_replaces_the_last_result() {
    let desk = Desk::new();
    desk.write("result.json", r#"{ "status": 0 }"#);
    desk.caisson("run --profile nothing --result result.json").expect(2, &[]);
    let result: Value = serde_json::from_str(&desk.read("result.json")).unwrap();
    assert_eq!((&result["status"], &result["ended_by"]), (&2.into(), &"launcher".into()));
}
