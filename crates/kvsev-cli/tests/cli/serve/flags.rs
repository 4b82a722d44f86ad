//! Flags, signals, and the life of the process.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::support::*;

const SET_AND_GET: &str = "set k 0 0 1\r\nx\r\nget k\r\n";
const STORED_AND_FOUND: &str = "STORED\r\nVALUE k 0 1\r\nx\r\nEND\r\n";

#[test]
fn it_listens_on_loopback_ignores_slab_tuning_and_stops_on_sigterm() {
    let mut server =
        serve("-f 1.1 -n 64 -R 5 -U 0 -o modern,slab_automove=1 -m 32 -m 16 -I 2m -t2");
    assert!(server.log().contains("listening on tcp:127.0.0.1:"));
    assert_eq!(server.ask(SET_AND_GET), STORED_AND_FOUND);
    let settings = server.ask("stats settings\r\n");
    for setting in [
        "maxbytes 16777216",
        "item_size_max 2097152",
        "num_threads 2",
    ] {
        assert!(settings.contains(setting), "{setting} in {settings}");
    }
    let _idle = server.connect();
    server.signal(Signal::TERM);
    assert!(server.await_exit().success());
    assert!(server.log().contains("stopped in epoch 1"));
}

/// A server with these arguments, each of which may hold spaces.
fn serve_exactly(arguments: &[&str]) -> Running {
    let mut server = Running::spawn(Command::new(KVSEV).arg("serve").args(arguments));
    let endpoint = server.await_log("listening on ");
    server.port = endpoint.rsplit(':').next().unwrap().parse().unwrap_or(0);
    server
}

#[track_caller]
fn assert_settings(server: &Running, expected: &[&str]) {
    let settings = server.ask("stats settings\r\n");
    for setting in expected {
        let line = format!("STAT {setting}\r\n");
        assert!(settings.contains(&line), "{setting} in {settings}");
    }
}

#[test]
fn a_flag_and_its_value_may_be_one_argument() {
    let arguments = "-p -1|-l 127.0.0.1|-m 128|-c 100|-I 5m|-t 3|-b 77|-B ascii|-U 0|-f 1.25|-n 48\
        |-R 20|-N 1|-D /|-u root|-o modern,idle_timeout=600s";
    let server = serve_exactly(&Vec::from_iter(arguments.split('|')));
    assert_settings(
        &server,
        &[
            "maxbytes 134217728",
            "maxconns 100",
            "item_size_max 5242880",
            "num_threads 3",
            "tcp_backlog 77",
            "binding_protocol ascii",
            "stat_key_prefix /",
            "idle_timeout 600",
        ],
    );

    let folder = tempfile::tempdir().unwrap();
    let [socket, pid_file] = ["a socket", "pid"].map(|name| folder.path().join(name));
    let _server = serve_exactly(&[
        &format!("-s {}", socket.display()),
        &format!("-MP {}", pid_file.display()),
        "-a 0770",
    ]);
    let mode = fs::metadata(socket).unwrap().permissions().mode();
    assert_eq!((mode & 0o777, pid_file.exists()), (0o770, true));
}

#[test]
fn a_size_has_its_plain_meaning() {
    for (flag, mebibytes) in [
        ("-m 512m", 512_u64),
        ("--memory-limit=512MB", 512),
        ("-m 2Gi", 2048),
        ("-m 921.6", 921),
    ] {
        let server = serve_exactly(&["-p-1", "-I 2048KB", flag]);
        let limit = format!("maxbytes {}", mebibytes << 20);
        assert_settings(&server, &[&limit, "item_size_max 2097152"]);
    }
}

#[test]
fn tuning_for_the_proxy_and_extstore_is_ignored() {
    serve("-o ext_io_depth=4,proxy_arg=a,proxy_memprofile,proxy_uring");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (flags, reason) in [
        ("-S", "SASL"),
        ("-Y passwords", "-Y"),
        ("-k", "-k"),
        ("-e file", "-e"),
        ("-U 11211", "UDP"),
        ("-o drop_privileges", "system call filter"),
        ("-o sock_cookie_id=1", "firewall"),
        ("-o proxy_config=routes.lua", "no proxy"),
        ("-o idle_timeout=5m", "number of seconds"),
        ("-m 1.5g", "number of MiB"),
        ("-m 65536k", "number of MiB"),
        ("-m 1.0e+06", "number of MiB"),
        ("-m 4194304g", "number of MiB"),
        ("-I 1.5m", "a size such as"),
        ("-c 4k", "--conn-limit"),
        ("-o ext_path=file:1000", "FILE:SIZE"),
        ("-o ext_path=file:1m", "half of the tier"),
        ("-o ext_path=/no/such/tier:1g", "/no/such/tier"),
        ("-o ext_path=a:1g,ext_path=b:1g", "one file"),
        ("-o ext_item_size=100", "needs -o ext_path"),
        ("-o ssl_verify_mode=2", "needs -Z"),
        ("-Z", "ssl_chain_cert"),
        ("-Z -s socket", "Unix socket"),
        ("-Z -o ssl_chain_cert=c,ssl_verify_mode=2", "ssl_ca_cert"),
        ("-Z -o ssl_chain_cert=c,ssl_ciphers=HIGH", "cipher strings"),
        ("-Z -o ssl_chain_cert=c,ssl_min_version=1", "TLS 1.2"),
        ("-I 1000", "from 1 KiB"),
        ("-I 33m", "half of the memory"),
        ("--require snp", "SEV-SNP"),
        ("--policy /no/such/policy", "/no/such/policy"),
        ("-d -I 1000", "from 1 KiB"),
    ] {
        let said = refusal(flags);
        assert!(said.contains(reason), "{flags}: {said}");
    }
}

#[test]
fn named_memcached_it_runs_as_a_daemon_on_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let [program, socket, pid_file] = ["memcached", "s", "pid"].map(|n| folder.path().join(n));
    symlink(KVSEV, &program).unwrap();
    let mut command = Command::new(program);
    let command = command.args(["-d", "-a", "0640", "-s", "s", "-P", "pid"]);
    assert!(command.current_dir(&folder).status().unwrap().success());
    let pid = fs::read_to_string(&pid_file).unwrap();

    let mode = fs::metadata(&socket).map(|file| file.permissions().mode() & 0o777);
    let replies = UnixStream::connect(&socket).and_then(|stream| ask(stream, SET_AND_GET));
    let pid = Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    assert_eq!(
        (mode.unwrap(), &*replies.unwrap()),
        (0o640, STORED_AND_FOUND)
    );
    eventually(|| (!socket.exists() && !pid_file.exists()).then_some(()));
}

#[test]
fn a_socket_is_taken_over_from_a_dead_server_but_not_from_a_live_one() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("-s {}/s", folder.path().display());
    let first = serve(&flags);
    assert!(refusal(&flags).contains("cannot listen"));
    drop(first);
    serve(&flags);
}

#[test]
fn a_server_that_stops_leaves_its_successors_socket() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("s");
    let flags = format!("-s {}", socket.display());
    let mut old = serve(&flags);
    fs::remove_file(&socket).unwrap();
    let _new = serve(&flags);
    kill_process(Pid::from_child(&old.child), Signal::TERM).unwrap();
    assert!(old.child.wait().unwrap().success());
    let replies = UnixStream::connect(&socket).and_then(|stream| ask(stream, SET_AND_GET));
    assert_eq!(replies.unwrap(), STORED_AND_FOUND);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root and KVM"]
fn as_another_user_it_goes_on_launching_kvm_guests() {
    let server = serve("-u nobody --require kvm");
    for thread in fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap_or_default();
        // KVM lists a worker for each VM as a thread, but it runs only in the kernel.
        let is_root = status.contains("Uid:\t0") || status.contains("Gid:\t0");
        assert!(!is_root || status.starts_with("Name:\tkvm-"), "{status}");
    }
    (0..100).for_each(|_| assert_eq!(server.ask(SET_AND_GET), STORED_AND_FOUND));
}

#[test]
fn an_operator_can_reset_a_cache_that_clients_cannot_flush() {
    let mut server = serve("-F");
    let replies = server.ask(&format!("flush_all\r\n{SET_AND_GET}"));
    let refusal = "CLIENT_ERROR flush_all not allowed\r\n";
    assert_eq!(replies, format!("{refusal}{STORED_AND_FOUND}"));
    server.signal(Signal::USR2);
    server.await_log("every item has been dropped");
    assert_eq!(server.ask("get k\r\n"), "END\r\n");
}

#[test]
fn a_key_is_logged_as_escaped_text() {
    let mut server = serve("-vv");
    // "a\nb\x1b\"" in base64.
    assert_eq!(server.ask("mg YQpiGyI= b\r\n"), "EN\r\n");
    assert!(server.await_log("key=").starts_with(r#""a\nb\x1b\"""#));
}

#[test]
fn with_a_host_daemon_it_works_and_then_fails_closed() {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("unix:{}/host", folder.path().display());
    let mut host = Running::spawn(Command::new(KVSEV).args(["host", "--listen", &address]));
    host.await_log("SP root");
    let wrong_pin = format!("--host {address} --pin-software-sp {}", "00".repeat(32));
    assert!(refusal(&wrong_pin).contains("attestation was refused"));

    let server = serve(&format!("--host {address}"));
    assert!(server.log().contains("run by a host daemon"));
    assert_eq!(server.ask(SET_AND_GET), STORED_AND_FOUND);
    drop(host);
    let failure = "SERVER_ERROR the store is unavailable\r\n";
    assert_eq!(server.ask("get k\r\nget none\r\n"), failure.repeat(2));
}

#[test]
fn extstores_options_put_large_values_in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a:b");
    let tuning = "ext_item_size=3,ext_page_size=8,ext_wbuf_size=2";
    let server = serve(&format!("-o ext_path={}:2G,{tuning}", file.display()));
    let replies = server.ask("set k 0 0 4\r\nlong\r\nset s 0 0 3\r\nnot\r\nget k\r\nstats\r\n");
    for reply in [
        "4\r\nlong\r\n",
        "extstore_limit_maxbytes 2147483648\r",
        "extstore_bytes_used 32\r",
    ] {
        assert!(replies.contains(reply), "{reply} in {replies}");
    }
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    fs::write(&file, "").unwrap();
    assert_eq!(
        server.ask("get k\r\n"),
        "SERVER_ERROR integrity failure\r\n"
    );
}
