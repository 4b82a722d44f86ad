//! Restarts of the server, the daemon and both, under each anchor.

use rustix::process::Signal;

use super::cluster::Cluster;
use super::{Site, holds, stop, store, witness_flags};
use crate::serve::support::{Certificates, eventually, refusal};

/// `anchor` turns the flag that names the last head into the flags of the next start.
fn refuses_old_and_emptied_files(site: &Site, first: &str, anchor: impl Fn(String) -> String) {
    let server = site.begin(first);
    store(&server, "yesterday");
    let flags = anchor(stop(server));
    let yesterday = site.files("data");
    let server = site.serve(&flags);
    assert!(holds(&server, "yesterday"));
    store(&server, "today");
    let flags = anchor(stop(server));
    let today = site.files("data");

    site.put_back(&yesterday);
    site.refuses(&flags, "but the files end at epoch");
    site.refuses(&flags, "The files are left");
    site.refuses(
        &format!("{flags} --danger-skip-rollback-check"),
        "rollback: ",
    );
    assert_eq!(site.files("data"), yesterday);
    site.put_back(&[]);
    site.refuses(&flags, "but the directory holds no store\nCheck --data-dir");
    site.put_back(&today);
    assert!(holds(&site.serve(&flags), "today"));
}

#[test]
fn a_named_head_refuses_old_and_emptied_files() {
    refuses_old_and_emptied_files(&Site::new(), "", |head| head);
}

#[test]
fn the_auth_vm_in_the_daemon_refuses_old_and_emptied_files() {
    let site = Site::new();
    let _daemon = site.daemon();
    refuses_old_and_emptied_files(&site, &site.host_flag(), |_| site.host_flag());
}

#[test]
#[ignore = "needs etcd"]
fn a_witness_in_etcd_refuses_old_and_emptied_files() {
    let cluster = Cluster::start(1, &[]);
    let witness = witness_flags(&cluster, "store");
    refuses_old_and_emptied_files(&Site::new(), &witness, |_| witness.clone());
    assert!(refusal(&witness).contains("a --witness name that is not in use"));
    Site::new().refuses(&witness, "a --witness name of its own");
}

#[test]
#[ignore = "needs etcd"]
fn a_witness_in_etcd_that_was_left_out_catches_up_at_a_named_head() {
    let (site, cluster) = (Site::new(), Cluster::start(1, &[]));
    let witness = witness_flags(&cluster, "store");
    let head = site.init(&witness);
    site.refuses(&head, "Check --witness and --host");
    let server = site.serve(&format!("{head} --danger-change-anchor"));
    store(&server, "unwitnessed");
    let head = stop(server);

    site.refuses(&witness, "Add --expect-head");
    drop(site.serve(&format!("{witness} {head}")));
    assert!(holds(&site.serve(&witness), "unwitnessed"));
}

#[test]
fn after_a_kill_the_refusal_of_the_last_stops_head_names_the_way_on() {
    let site = Site::new();
    let head = stop(site.begin(""));
    store(&site.serve(&head), "kept");
    for flags in ["", &head] {
        site.refuses(flags, "--danger-skip-rollback-check and no --expect-head");
    }
    assert!(holds(&site.serve("--danger-skip-rollback-check"), "kept"));
}

#[test]
#[ignore = "needs etcd"]
fn the_flags_for_tls_and_a_login_reach_etcd() {
    let (site, certificates) = (Site::new(), Certificates::new());
    let file = |name| certificates.file(name).display().to_string();
    let cluster = Cluster::start(
        1,
        &[
            format!("--cert-file={}", file("server.pem")),
            format!("--key-file={}", file("server.key")),
            format!("--trusted-ca-file={}", file("ca.pem")),
            "--client-cert-auth".into(),
        ],
    );
    let witness = format!(
        "{} --witness-ca {} --witness-cert {} --witness-key {}",
        witness_flags(&cluster, "store"),
        file("ca.pem"),
        file("client.pem"),
        file("client.key"),
    );
    store(&site.begin(&witness), "kept");
    assert!(holds(&site.serve(&witness), "kept"));
    // This cluster has no users, which it says only to a client that logs in.
    let login = format!(
        "--witness-user me --witness-password-file {}",
        site.path("key").display()
    );
    site.refuses(
        &format!("{witness} {login}"),
        "authentication is not enabled",
    );
}

#[test]
fn without_an_anchor_only_the_loud_flag_opens_a_store() {
    let site = Site::new();
    let server = site.begin("");
    store(&server, "kept");
    site.refuses("", "is locked by a running store");
    drop(server);

    site.refuses(
        "",
        "--expect-head, --witness or --danger-skip-rollback-check",
    );
    let server = site.serve("--danger-skip-rollback-check");
    assert!(holds(&server, "kept"));
    assert!(
        server
            .log()
            .contains("WARN its files are not checked for rollback")
    );
}

#[test]
fn flags_that_cannot_work_are_refused_by_name() {
    let site = Site::new();
    let data = format!("--data-dir {}", site.path("data").display());
    let local = "--witness etcd://127.0.0.1:1/a";
    let key = site.path("key").display().to_string();
    for (flags, reason) in [
        (format!("{data} --owner-key {key}.typo"), "kvsev keygen"),
        (data, "kvsev keygen"),
        (site.flags("--expect-head 12"), "224 hexadecimal digits"),
        (format!("--expect-head {}", "0".repeat(224)), "--data-dir"),
        ("--danger-skip-rollback-check".into(), "--data-dir"),
        (
            "--witness etcd://me:secret@127.0.0.1:1/a".into(),
            "apart from it",
        ),
        (
            "--witness etcd://witness.invalid:2379/a".into(),
            "--witness-ca",
        ),
        (format!("{local} --witness-ca {key}"), "no certificate"),
        (
            format!("{local} --witness-user me"),
            "--witness-password-file",
        ),
        (format!("{local} --witness-interval nan"), "from 0.01"),
    ] {
        let said = refusal(&flags);
        assert!(said.contains(reason) && !said.contains("secret"), "{said}");
    }
    assert!(!site.path("data").exists());

    let login = format!("{local} --witness-user me --witness-password-file {key}");
    for (password, reason) in [(&b"# etcd\nsecret"[..], "one line"), (b"caf\xe9", "UTF-8")] {
        std::fs::write(site.path("key"), password).unwrap();
        let said = refusal(&login);
        assert!(said.contains(reason) && !said.contains("secret"), "{said}");
    }
}

#[test]
fn no_cas_id_comes_back_after_a_restart_not_even_a_deleted_items() {
    let site = Site::new();
    let (mut flags, mut last) = (site.init(""), 0);
    for forget in ["delete key", "flush_all", "delete key"] {
        let server = site.serve(&flags);
        let reply = server.ask("ms key 1 c\r\nx\r\n");
        let id: u64 = reply["HD c".len()..].trim().parse().unwrap();
        assert!(id > last, "{id} after {last}");
        server.ask(&format!("{forget}\r\n"));
        (flags, last) = (stop(server), id);
    }
}

#[test]
fn without_a_witness_a_restart_of_the_daemon_needs_a_named_head() {
    let (site, host) = Site::with_host_flag();
    let daemon = site.daemon();
    store(&site.begin(&host), "one");
    let mut server = site.serve(&host);
    assert!(holds(&server, "one") && server.log().contains("checked against the Auth VM"));
    store(&server, "two");
    let head = site.run("head --data-dir data").stdout;

    drop(daemon);
    let daemon = site.daemon();
    assert!(server.ask("get key\r\n").starts_with("SERVER_ERROR"));
    server.signal(Signal::TERM);
    assert_eq!(server.await_exit().code(), Some(2));
    assert_eq!(server.await_log("the last head was "), head.trim());
    site.refuses(&host, "nothing shows that the files");
    let server = site.serve(&format!("{host} --expect-head {head}"));
    assert!(holds(&server, "two"));

    store(&server, "three");
    let head = stop(server);
    drop(daemon);
    let _daemon = site.daemon();
    site.refuses(&host, "nothing shows that the files");
    assert!(holds(&site.serve(&format!("{host} {head}")), "three"));
}

#[test]
#[ignore = "needs etcd"]
fn with_etcd_a_server_outlives_its_daemon_and_its_witness_but_not_a_copy_of_itself() {
    let (mut cluster, (site, host)) = (Cluster::start(1, &[]), Site::with_host_flag());
    let witness = format!("--witness {}", cluster.address("store"));
    let daemon = site.daemon();
    let mut server = site.begin(&format!("{host} {witness}"));
    store(&server, "one");
    drop(daemon);
    let _daemon = site.daemon();
    eventually(|| holds(&server, "one").then_some(()));

    cluster.kill(0);
    eventually(|| {
        server
            .ask("get key\r\n")
            .starts_with("SERVER_ERROR")
            .then_some(())
    });
    assert!(
        server
            .ask("delete key\r\n")
            .contains("the store is unavailable")
    );
    cluster.launch(0);
    eventually(|| holds(&server, "one").then_some(()));
    let head = site.run("head --data-dir data").stdout;
    site.run(&format!("head {witness}")).says(&[&head]);

    // This is also how a store moves to another machine.
    let elsewhere = Site::new();
    std::fs::copy(site.path("key"), elsewhere.path("key")).unwrap();
    site.run("backup --data-dir data copy").says(&[&head]);
    let restore = format!(
        "restore {} {}",
        site.path("copy").display(),
        elsewhere.flags("")
    );
    elsewhere.run(&restore).says(&[&head]);
    let moved = elsewhere.serve(&witness);
    assert!(holds(&moved, "one"));
    assert!(server.ask("delete key\r\n").starts_with("SERVER_ERROR"));
    server.await_log("another copy went on");
    assert!(server.ask("get key\r\n").starts_with("SERVER_ERROR"));
    store(&moved, "two");

    // A witness that holds no head takes the store only by the explicit step.
    let (head, renamed) = (stop(moved), witness_flags(&cluster, "anew"));
    elsewhere.refuses(
        &format!("{renamed} {head}"),
        "last ran with another witness",
    );
    drop(elsewhere.serve(&format!("{renamed} {head} --danger-change-anchor")));
    assert!(holds(&elsewhere.serve(&renamed), "two"));
}

impl Site {
    fn with_host_flag() -> (Self, String) {
        let site = Self::new();
        let flag = site.host_flag();
        (site, flag)
    }
}
