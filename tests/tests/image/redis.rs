//! Every shipped Redis profile serves real clients through `--port`.

use std::process::Command;

use harness::redis::{self, Client, Reply};
use harness::{Platform, Run, free_port, output, wait_until};

harness::on_each_platform!(
    debian_s_redis_serves_from_the_same_compartments,
    redis_serves,
    redis_mpk_serves,
    redis_mpk_shared_serves,
    redis_mpk3_serves,
    redis_mpk_netsched_serves,
    redis_hardened_serves,
    redis_ept_serves,
    redis_serves_with_its_network_in_a_vm_and_its_files_behind_keys,
);

/// The rows that `redis-benchmark` 7.0 prints by default.
const BENCHMARKS: usize = 20;

const SAVING: [&str; 6] = ["--save", "", "--protected-mode", "no", "--enable-debug-command", "yes"];

fn redis_serves(platform: Platform) {
    serves("redis", platform);
}

fn redis_mpk_serves(platform: Platform) {
    serves("redis-mpk", platform);
}

fn redis_mpk_shared_serves(platform: Platform) {
    serves("redis-mpk-shared", platform);
}

fn redis_mpk3_serves(platform: Platform) {
    serves("redis-mpk3", platform);
}

fn redis_mpk_netsched_serves(platform: Platform) {
    serves("redis-mpk-netsched", platform);
}

fn redis_hardened_serves(platform: Platform) {
    serves("redis-hardened", platform);
}

#[test]
fn redis_nested_serves() {
    serves("redis-nested", Platform::Qemu);
}

fn redis_ept_serves(platform: Platform) {
    serves("redis-ept", platform);
}

fn redis_serves_with_its_network_in_a_vm_and_its_files_behind_keys(platform: Platform) {
    if !platform.has_network() || !platform.has_keys() {
        return;
    }
    let run = Run::shipped("redis-ept", platform)
        .set("compartment.files.components=['vfs', 'ramfs', 'hostfs']")
        .set("compartment.files.isolation=mpk-switched-stack");
    let (guest, port) = redis::start(run.arguments(SAVING));
    the_keys_come_back_from_a_file(port);
    guest.terminate().assert_ending(0, "application", "exit");
}

#[test]
fn redis_ept_serves_on_a_cpu_with_no_keys() {
    let run = |profile| {
        Run::shipped(profile, Platform::Qemu)
            .options(["--accel", "tcg"])
            .tool_variable("CAISSON_QEMU_CPU", "max,-pku")
    };
    let (guest, port) = redis::start(run("redis-ept").arguments(SAVING));
    the_keys_come_back_from_a_file(port);
    guest.terminate().assert_ending(0, "application", "exit");
    let refused = run("redis-mpk").port(free_port(), redis::PORT).finish();
    refused.assert_status(125).assert_says("protection keys");
}

fn the_keys_come_back_from_a_file(port: u16) {
    let mut client = Client::connect(port);
    for command in ["SET kept 1", "SAVE", "SET lost 1", "DEBUG RELOAD NOSAVE"] {
        assert_eq!(client.call(command), Reply::text("OK"), "{command}");
    }
    assert_eq!(client.call("MGET kept lost"), Reply::List(vec![Reply::text("1"), Reply::Nil]));
}

fn children_save_the_keys_as_they_were_at_the_fork(port: u16) {
    let mut client = Client::connect(port);
    let mut in_one_turn = |commands: &[&str], busy: &str| {
        client.send(commands.iter().map(|command| command.split(' ')));
        for command in commands {
            let reply = client.receive();
            assert!(!matches!(reply, Reply::Error(_)), "{command}: {reply:?}");
        }
        wait_until(|| if client.info(busy) == 0 { Ok(()) } else { Err(busy) });
        client.call("GET version")
    };
    let (saving, rewriting) = ("rdb_bgsave_in_progress", "aof_rewrite_in_progress");
    in_one_turn(&["FLUSHALL", "DEBUG POPULATE 1000", "SET version 1"], saving);
    assert_eq!(in_one_turn(&["BGSAVE", "SET version 2"], saving), Reply::text("2"));
    assert_eq!(in_one_turn(&["DEBUG RELOAD NOSAVE"], saving), Reply::text("1"));
    in_one_turn(&["SET version 3", "CONFIG SET appendonly yes"], rewriting);
    in_one_turn(&["BGREWRITEAOF", "INCR version"], rewriting);
    assert_eq!(
        in_one_turn(&["DEBUG LOADAOF", "CONFIG SET appendonly no"], rewriting),
        Reply::text("4")
    );
    assert_eq!(client.call("DBSIZE"), Reply::Integer(1001));
    assert_eq!(
        [client.info("aof_rewrites"), client.info("aof_rewrites_consecutive_failures")],
        [2, 0]
    );
}

fn serves(profile: &str, platform: Platform) {
    let needs_keys = !matches!(profile, "redis" | "redis-ept");
    if !platform.has_network() || needs_keys && !platform.has_keys() {
        return;
    }
    let (guest, port) =
        redis::start(Run::shipped(profile, platform).arguments(SAVING).timeout_seconds(600));
    the_default_benchmarks_complete(port, if platform == Platform::Qemu { 1000 } else { 10_000 });
    children_save_the_keys_as_they_were_at_the_fork(port);
    a_64_mebibyte_value_reads_back(port);
    lua_runs(port);
    a_subscriber_gets_what_is_published(port);
    keys_expire(port);
    a_thousand_connections_are_open_at_once(port);
    let run = guest.terminate();
    run.assert_ending(0, "application", "exit");
    assert!(run.stdout.contains("ready to exit"), "{run}");
}

fn the_default_benchmarks_complete(port: u16, requests: i64) {
    let arguments = format!("300 redis-benchmark -h 127.0.0.1 -p {port} -n {requests} --csv");
    let table = output(Command::new("timeout").args(arguments.split(' ')));
    assert!(table.lines().skip(1).count() >= BENCHMARKS, "{table}");

    let mut client = Client::connect(port);
    assert_eq!(client.call("GET counter:__rand_int__"), Reply::text(requests.to_string()));
    assert_eq!(client.info("total_error_replies"), 0);
    assert_eq!(client.call("FLUSHALL"), Reply::text("OK"));
}

fn a_64_mebibyte_value_reads_back(port: u16) {
    // No two pieces are alike, so one that is lost, repeated or moved shows.
    let filler: Vec<u8> = (0..=250).cycle().take(1020).collect();
    let pieces = (0..64_u32 << 10).map(|number| [&number.to_le_bytes(), &filler[..]].concat());
    let value = pieces.collect::<Vec<_>>().concat();
    assert_eq!(value.len(), 64 << 20);

    let mut client = Client::connect(port);
    client.send([[&b"SET"[..], b"large", &value]]);
    assert_eq!(client.receive(), Reply::text("OK"));
    assert!(client.call("GET large") == Reply::Text(value), "the value has changed");
    assert_eq!(client.call("DEL large"), Reply::Integer(1));
}

fn lua_runs(port: u16) {
    let mut client = Client::connect(port);
    let sum = "local sum = 0 for n = 1, ARGV[1] do sum = sum + math.sqrt(n * n) end \
               redis.call('SET', KEYS[1], sum) return cjson.encode({sum})";
    // An error unwinds through longjmp.
    client.send([&["EVAL", sum, "1", "sum", "100"][..], &["EVAL", "error('thrown')", "0"]]);
    assert_eq!(client.receive(), Reply::text("[5050]"));
    assert!(matches!(client.receive(), Reply::Error(message) if message.contains("thrown")));
    assert_eq!(client.call("GET sum"), Reply::text("5050"));
}

fn a_subscriber_gets_what_is_published(port: u16) {
    let mut subscriber = Client::connect(port);
    let subscribed = vec![Reply::text("subscribe"), Reply::text("news"), Reply::Integer(1)];
    assert_eq!(subscriber.call("SUBSCRIBE news"), Reply::List(subscribed));
    assert_eq!(Client::connect(port).call("PUBLISH news hello"), Reply::Integer(1));
    assert_eq!(
        subscriber.receive(),
        Reply::List(["message", "news", "hello"].map(Reply::text).into())
    );
}

fn keys_expire(port: u16) {
    let mut client = Client::connect(port);
    assert_eq!(client.call("SET lasting 1 EX 3600"), Reply::text("OK"));
    assert_eq!(client.call("SET brief 1 PX 200"), Reply::text("OK"));
    // Nothing touches the key, so it is Redis's own timer that removes it.
    wait_until(|| (client.info("expired_keys") == 1).then_some(()).ok_or("nothing has expired"));
    assert_eq!(client.call("MGET brief lasting"), Reply::List(vec![Reply::Nil, Reply::text("1")]));
}

fn a_thousand_connections_are_open_at_once(port: u16) {
    launch::raise_descriptor_limit();
    let mut clients: Vec<_> = (0..1000).map(|_| Client::connect(port)).collect();
    for (number, client) in clients.iter_mut().enumerate() {
        client.send([["ECHO", &number.to_string()]]);
    }
    for (number, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.receive(), Reply::text(number.to_string()));
    }
    assert!(clients[0].info("connected_clients") >= 1000);
}

fn debian_s_redis_serves_from_the_same_compartments(platform: Platform) {
    if !platform.runs_binaries() {
        return;
    }
    let run = Run::shipped("redis-mpk3", platform).options(["--binary", "/usr/bin/redis-server"]);
    let (guest, port) = redis::start(run.arguments(SAVING).timeout_seconds(600));
    children_save_the_keys_as_they_were_at_the_fork(port);
    lua_runs(port);
    guest.terminate().assert_status(0);
}
