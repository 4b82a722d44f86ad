//! The guide's commands for key brokers, against mocks that answer as the brokers' sources do:
//!
//! - confidential-containers/guest-components at 8246e5e0: `api-server-rest/src/router.rs`
//! - Dstack-TEE/dstack at 312dc605: `dstack/guest-agent/src/rpc_service.rs` and `sdk/curl/api.md`

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixListener;
use std::{fs, thread};

use memchr::memmem;

use super::{Site, ends, holds, stop, store};
use crate::serve::support::write_private;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The guide's command that names `address`, with `mock` in its place.
fn documented(address: &str, mock: &str) -> String {
    let guide = fs::read_to_string(format!("{WORKSPACE}/docs/deployment.md")).unwrap();
    let mut commands =
        (guide.lines()).filter_map(|it| it.strip_prefix("key='")?.strip_suffix('\''));
    let command = commands.find(|it| it.contains(address)).unwrap();
    command.replace(address, mock)
}

/// Answers one GET with a status and a body.
fn answer(mut stream: impl Read + Write, route: impl Fn(&str) -> (u16, String)) {
    let lines = BufReader::new(&mut stream).lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let target = head[0].strip_prefix("GET ").unwrap().split(' ').next();
    let (status, body) = route(target.unwrap());
    let len = body.len();
    write!(
        stream,
        "HTTP/1.1 {status} \r\nContent-Length: {len}\r\n\r\n{body}"
    )
    .unwrap();
}

/// Makes and serves a store by `command`, and returns once the site's key file has opened it too.
fn keeps_the_key_to_itself(site: &Site, command: &str) {
    let (digits, file) = (site.key_digits(), fs::read(site.path("key")).unwrap());
    fs::remove_file(site.path("key")).unwrap();
    let made = site.run_keyed("init --data-dir data", command);
    made.says(&[]);
    let server = site.serve_keyed(&format!("-vv --expect-head {}", made.stdout), command);
    store(&server, "kept");

    let mut places = vec![made.stdout.into_bytes(), server.log().into_bytes()];
    let files = [site.files(""), site.files("data")].concat();
    places.extend(files.into_iter().map(|(_, bytes)| bytes));
    #[cfg(target_os = "linux")]
    places.push(fs::read(format!("/proc/{}/cmdline", server.child.id())).unwrap());
    for secret in [hex::decode(&digits).unwrap(), digits.into_bytes()] {
        assert!(places.iter().all(|it| memmem::find(it, &secret).is_none()));
    }

    let head = stop(server);
    write_private(site.path("key"), file);
    assert!(holds(&site.serve(&head), "kept"));
}

#[test]
#[ignore = "needs curl"]
fn curl_brings_the_key_from_a_data_hub() {
    let site = Site::new();
    let resource = fs::read_to_string(site.path("key")).unwrap();
    let hub = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = hub.local_addr().unwrap().to_string();
    // A proxy could answer with a key of its own. As one, the mock gets a target that it refuses.
    let proxy = format!("env no_proxy= NO_PROXY= http_proxy={address}");
    let command = format!("{proxy} {}", documented("127.0.0.1:8006", &address));
    thread::spawn(move || {
        for stream in hub.incoming() {
            answer(stream.unwrap(), |target| match target {
                "/cdh/resource/default/kvsev/orders" => (200, resource.clone()),
                _ => (500, "Get Resource failed".into()),
            });
        }
    });
    let refused = site.run_keyed("init --data-dir data", &command.replace("orders", "other"));
    ends(refused, 2, "exit status: 22");
    keeps_the_key_to_itself(&site, &command);
}

#[test]
#[ignore = "needs curl"]
fn curl_brings_the_key_from_dstack() {
    let site = Site::new();
    let (key, signature) = (site.key_digits(), "5a".repeat(65));
    let reply = format!(r#"{{"key":"{key}","signature_chain":["{signature}","{signature}"]}}"#);
    let agent = UnixListener::bind(site.path("agent")).unwrap();
    let command = documented("/var/run/dstack.sock", "agent");
    let command = command.replace("dstack-key", &format!("'{WORKSPACE}/deploy/dstack-key'"));
    thread::spawn(move || {
        for stream in agent.incoming() {
            answer(stream.unwrap(), |target| {
                match target
                    .replace("%2f", "/")
                    .replace("%2F", "/")
                    .split('&')
                    .next()
                {
                    Some("/GetKey?path=kvsev/orders") => (200, reply.clone()),
                    Some("/GetKey?path=kvsev/keyless") => (200, "{}".into()),
                    _ => (
                        400,
                        "{\n  \"error\": \"Failed to derive k256 key\"\n}".into(),
                    ),
                }
            });
        }
    });
    for (path, status) in [("other", "exit status: 22"), ("keyless", "exit status: 1")] {
        let command = command.replace("kvsev/orders", &format!("kvsev/{path}"));
        ends(site.run_keyed("init --data-dir data", &command), 2, status);
    }

    // With curl alone on its path, the script can put the key in no other program's arguments.
    let paths = std::env::var_os("PATH").unwrap();
    let curl = std::env::split_paths(&paths)
        .map(|it| it.join("curl"))
        .find(|it| it.exists());
    fs::create_dir(site.path("bin")).unwrap();
    std::os::unix::fs::symlink(curl.unwrap(), site.path("bin/curl")).unwrap();
    keeps_the_key_to_itself(&site, &format!("env PATH=bin {command}"));
}
