//! `--data-url`, `--standby` and `kvsev move`, on a bucket in a directory. `tests/faults` has S3.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use kvsev_shell::InspectionInsides;
use rustix::process::Signal;

use super::super::support::{Running, ask, eventually, refusal};
use super::cluster::Cluster;
use super::{Site, ends, holds, set, stop, store, witness_flags};

struct Cloud {
    site: Site,
    witness: String,
    etcd: Cluster,
}

impl Cloud {
    fn new() -> Self {
        let (site, etcd) = (Site::new(), Cluster::start(1, &[]));
        let witness = witness_flags(&etcd, "a");
        Self {
            site,
            witness,
            etcd,
        }
    }

    fn url(&self, folder: &str) -> String {
        format!("file://{}", self.site.path(folder).display())
    }

    fn flags(&self, folder: &str) -> String {
        let (url, key) = (self.url(folder), self.site.path("key"));
        format!(
            "--data-url {url} --owner-key {} {}",
            key.display(),
            self.witness
        )
    }

    fn spawn(&self, more: &str) -> Running {
        let line = format!(
            "serve -p -1 --metrics 0 --syslog syslog {} {more}",
            self.flags("data")
        );
        Running::spawn(&mut self.site.command(&line))
    }

    fn primary(&self, more: &str) -> Running {
        let mut server = self.spawn(more);
        await_term(&mut server, 1);
        server
    }

    fn begin(&self) -> Running {
        self.site
            .run(&format!("init {}", self.flags("data")))
            .says(&[]);
        self.primary("")
    }

    fn standby(&self, more: &str) -> Running {
        let mut server = self.spawn(&format!("--standby {more}"));
        server.await_log("standing by");
        server
    }
}

/// Waits until it is the primary for the `nth` time.
fn await_term(server: &mut Running, nth: usize) {
    server.port = eventually(|| {
        let log = server.log();
        assert!(server.child.try_wait().unwrap().is_none(), "{log}");
        let rest = log.split("listening on tcp:127.0.0.1:").nth(nth)?;
        rest.split_once('\n')?.0.parse().ok()
    });
}

fn page(server: &mut Running, path: &str) -> String {
    let address = server
        .await_log("metrics on http://")
        .replace("/metrics", "");
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
#[ignore = "needs etcd"]
fn beside_etcd_two_servers_take_turns_after_sigterm_a_freeze_and_a_kill() {
    let cloud = Cloud::new();
    let (mut first, mut second) = (cloud.begin(), cloud.standby(""));
    for (server, health, role) in [(&mut first, "200 OK", 1), (&mut second, "503", 0)] {
        assert!(page(server, "/health").contains(health));
        assert!(page(server, "/metrics").contains(&format!("\nkvsev_primary {role}\n")));
    }
    assert!(page(&mut second, "/health").contains("standby, "));
    assert!(page(&mut second, "/metrics").contains("\nkvsev_standby_lag_seconds "));
    store(&first, "before SIGTERM");
    stop(first);
    await_term(&mut second, 1);
    assert!(holds(&second, "before SIGTERM") && page(&mut second, "/health").contains("200 OK"));

    let (mut third, waiting) = (cloud.standby(""), [(); 2].map(|()| second.connect()));
    waiting
        .iter()
        .for_each(|stream| _ = ask(stream, "").unwrap());
    second.signal(Signal::STOP);
    await_term(&mut third, 1);
    store(&third, "during the freeze");
    let scrub = cloud.site.run(&format!("scrub {}", cloud.flags("data")));
    ends(scrub, 0, "The bucket is read instead");
    for (mut stream, request) in waiting
        .iter()
        .zip(["get key\r\n".into(), set("key", "lost")])
    {
        stream.write_all(request.as_bytes()).unwrap();
    }
    second.signal(Signal::CONT);
    for stream in waiting {
        let reply = ask(stream, "").unwrap_or_default();
        assert!(
            reply.is_empty() || reply.starts_with("SERVER_ERROR"),
            "{reply}"
        );
    }
    eventually(|| (second.log().matches("standing by").count() == 2).then_some(()));
    assert!(TcpStream::connect(second.address()).is_err());

    drop(third);
    await_term(&mut second, 2);
    assert!(holds(&second, "during the freeze"));
    let mut idle = cloud.standby("");
    idle.signal(Signal::TERM);
    assert!(idle.await_exit().success());

    let forced = cloud.primary("");
    eventually(|| (second.log().matches("standing by").count() == 3).then_some(()));
    assert!(holds(&forced, "during the freeze"));
}

#[test]
#[ignore = "needs etcd"]
fn beside_etcd_a_standby_counts_items_as_a_restart_would_and_repeats_no_cas_id() {
    let cloud = Cloud::new();
    let (first, mut second) = (cloud.begin(), cloud.standby(""));
    let sizes = |server: &Running| {
        let stats = server.ask("stats\r\n");
        let is_size = |line: &&str| line.contains(" curr_items ") || line.contains(" bytes ");
        Vec::from_iter(stats.lines().filter(is_size).map(String::from))
    };
    let cas = |server: &Running| -> u64 {
        let reply = server.ask("ms id 1 c\r\nx\r\nmd id q\r\n");
        reply.trim().strip_prefix("HD c").unwrap().parse().unwrap()
    };
    // The standby sees each of these apart.
    for requests in [
        set("flushed", "x"),
        "flush_all\r\n".into(),
        ["a", "b", "c"].map(|key| set(key, "short")).concat(),
        set("a", &"long".repeat(100)) + "delete b\r\n" + &set("d", ""),
    ] {
        assert!(!first.ask(&requests).contains("ERROR"));
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    let (id, before) = (cas(&first), sizes(&first));
    assert!(before.contains(&"STAT curr_items 3".into()));
    stop(first);
    await_term(&mut second, 1);
    assert_eq!(sizes(&second), before);
    assert!(cas(&second) > id);
}

#[test]
#[ignore = "needs etcd"]
fn beside_etcd_a_bucket_that_was_rolled_back_or_emptied_is_refused_and_left_alone() {
    let cloud = Cloud::new();
    let (server, site) = (cloud.begin(), &cloud.site);
    let yesterday = site.files("data");
    store(&server, "today");
    stop(server);
    for (files, end) in [
        (yesterday, "the files end at epoch 1"),
        (vec![], "the bucket holds no store"),
    ] {
        site.put_back(&files);
        for role in ["", "--standby"] {
            let said = refusal(&format!("{} {role}", cloud.flags("data")));
            assert!(
                said.contains("rollback: the witness is at epoch") && said.contains(end),
                "{said}"
            );
        }
        ends(
            site.run(&format!("init {}", cloud.flags("data"))),
            2,
            "rollback",
        );
        assert!(site.files("data") == files);
    }
}

#[test]
#[ignore = "needs etcd"]
fn beside_etcd_a_bucket_is_backed_up_restored_scrubbed_and_repaired() {
    let cloud = Cloud::new();
    let (server, site) = (cloud.begin(), &cloud.site);
    let run = |verb: &str| site.run(&format!("{verb} {}", cloud.flags("data")));
    store(&server, "kept");
    let (object, mut bytes) = site.files("data").remove(1);
    bytes[120] ^= 1;
    fs::write(&object, bytes).unwrap();
    ends(run("scrub"), 1, object.to_str().unwrap());
    ends(run("repair"), 0, "wrote the files anew");
    ends(run("backup running"), 0, "");
    let head = stop(server);
    ends(run("scrub"), 0, "clean: 2 sound pairs");
    ends(run("backup stopped"), 0, &head["--expect-head ".len()..]);

    for backup in ["running", "stopped"] {
        let flags = cloud.flags(&format!("from-{backup}"));
        let place = flags.replace(&cloud.witness, "");
        site.run(&format!("restore {backup} {place}")).says(&[]);
        ends(
            site.run(&format!("head {place}")),
            0,
            &head["--expect-head ".len()..],
        );
        ends(
            site.run(&format!("scrub {flags}")),
            0,
            "clean: 2 sound pairs",
        );
    }
    assert!(holds(&super::serve(&cloud.flags("from-running")), "kept"));
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_that_starts_while_etcd_is_away_waits_for_it() {
    let mut cloud = Cloud::new();
    stop(cloud.begin());
    cloud.etcd.kill(0);
    let mut server = cloud.spawn("--standby");
    server.await_log("keeps trying");
    assert!(page(&mut server, "/health").contains("starting, to be a standby: "));
    cloud.etcd.launch(0);
    await_term(&mut server, 1);
    store(&server, "new");
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

#[test]
#[ignore = "needs etcd"]
fn beside_etcd_a_directory_of_the_first_release_moves_into_a_bucket_and_back() {
    let cloud = Cloud::new();
    let (site, witness) = (&cloud.site, &cloud.witness);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/v1");
    copy_folder(&fixture.join("data"), &site.path("old"));
    let key = kvsev::OwnerKey::from_bytes(&[7; 32]);
    fs::write(site.path("key"), &*key.encode()).unwrap();
    let heads = fs::read_to_string(fixture.join("heads")).unwrap();
    let pairs = |folder, head: &str| {
        let builder = kvsev::Store::builder()
            .directory(site.path(folder))
            .owner_key(key.clone());
        let files = builder
            .expect_head(head.trim().parse().unwrap())
            .inspect()
            .unwrap();
        Vec::from_iter(files.contents().pairs().map(Result::unwrap))
    };
    let head = heads.split_whitespace().next().unwrap();
    let (before, files) = (pairs("old", head), site.files("old"));

    let inwards = format!(
        "move --data-dir old --to {} --owner-key key {witness}",
        cloud.url("data")
    );
    ends(site.run(&inwards), 2, "--expect-head");
    ends(
        site.run(&format!("{inwards} --expect-head {head}")),
        0,
        "has moved",
    );
    ends(
        site.run(&format!("scrub {}", cloud.flags("data"))),
        0,
        "checked against the witness",
    );
    let back = site.run(&format!("move {} --to new", cloud.flags("data")));
    assert!(before.len() > 30 && pairs("new", &back.stdout) == before);
    assert!(site.files("old") == files);
}

#[test]
fn what_a_bucket_cannot_have_is_refused_by_name() {
    let site = Site::new();
    let url = format!("file://{}", site.path("data").display());
    let flags = format!("--data-url {url} --owner-key key");
    // It is refused before this witness would be asked.
    let witnessed = format!(
        "{flags} --witness etcd://127.0.0.1:{}/a",
        super::cluster::free_ports(1)[0]
    );
    for (line, reason) in [
        (format!("init {flags}"), "needs a witness"),
        (format!("serve -p -1 --standby {flags}"), "needs a witness"),
        (
            format!("init {witnessed} --witness-interval 1"),
            "no --witness-interval",
        ),
        (format!("init {witnessed} -o ext_path=tier:64m"), "no tier"),
        (format!("serve {witnessed} -o ext_path=tier:64m"), "no tier"),
        (
            format!("restore backup {flags} -o ext_path=tier:64m"),
            "no tier",
        ),
        (
            format!("init --data-dir {url} --owner-key key"),
            "--data-url",
        ),
        (
            format!("init {flags} --data-dir data"),
            "cannot be used with",
        ),
        (
            "init --data-url data --owner-key key".into(),
            "s3://BUCKET/PREFIX",
        ),
        ("serve --standby --data-dir data".into(), "--data-url"),
        ("serve --standby".into(), "--data-url"),
    ] {
        ends(site.run(&line), 2, reason);
    }
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 1);
}

#[test]
#[ignore = "needs etcd"]
fn beside_etcd_a_store_with_a_tier_does_not_move_or_restore_into_a_bucket() {
    let cloud = Cloud::new();
    let (site, url) = (&cloud.site, cloud.url("bucket"));
    let tier = format!("-o ext_path={}:64m", site.path("tier").display());
    let head = site.init(&tier);
    let flags = site.flags(&head);
    ends(
        site.run(&format!("move {flags} {} --to {url}", cloud.witness)),
        2,
        "no tier",
    );
    ends(site.run(&format!("backup file {flags} {tier}")), 0, "");
    ends(
        site.run(&format!("restore file --data-url {url} --owner-key key")),
        2,
        "no tier",
    );

    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kvsev-server/tests/fixtures/v1");
    copy_folder(&fixture.join("data"), &site.path("old"));
    fs::copy(fixture.join("owner.key"), site.path("key")).unwrap();
    super::super::support::set_mode(site.path("key"), 0o600);
    let old = format!(
        "--data-dir old --owner-key key --danger-skip-rollback-check {}",
        cloud.witness
    );
    ends(
        site.run(&format!("move {old} --to {url}")),
        2,
        "items in a tier",
    );
    assert!(!site.path("bucket").exists());
}
