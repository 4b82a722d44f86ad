//! A disk that is really full: a small tmpfs, in a mount namespace of its own.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::process::Command;

use super::{Site, set, stop};
use crate::serve::support::{Running, eventually};

const ITEMS: usize = 120;

/// The site's `data` lies on the disk for as long as the process lives.
fn site_on_disk(mib: usize) -> (Site, Running) {
    let site = Site::new();
    fs::create_dir(site.path("disk")).unwrap();
    let script = format!(
        "mount -t tmpfs -o size={mib}m none disk; mkdir disk/data; echo mounted; exec sleep 600"
    );
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "--propagation", "private", "sh", "-ec", &script]);
    let mut holder = Running::spawn(unshare.current_dir(site.path("")));
    holder.await_log("mounted");
    let data = format!("/proc/{}/cwd/disk/data", holder.child.id());
    std::os::unix::fs::symlink(data, site.path("data")).unwrap();
    (site, holder)
}

fn is_stored(server: &Running, n: usize, round: usize) -> bool {
    let value = format!("{round:010}").repeat(10_000);
    match &*server.ask(&set(&format!("key{n}"), &value)) {
        "STORED\r\n" => true,
        refusal => !refusal.starts_with("SERVER_ERROR") && panic!("{refusal}"),
    }
}

/// A write may be refused while the snapshot that makes room is under way.
fn store_all(server: &Running, items: std::ops::Range<usize>, round: usize) {
    items.for_each(|n| eventually(|| is_stored(server, n, round).then_some(())));
}

fn take_the_last_byte(site: &Site) {
    let path = site.path("data/../filler");
    let mut filler = File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap();
    let error = io::copy(&mut io::repeat(1), &mut filler).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
}

/// Uses up what the reserve holds beyond its need.
fn store_until_refused(server: &Running) {
    for len in [100_000, 1000, 1] {
        let is_stored =
            |n| server.ask(&set(&format!("{len}.{n}"), &"x".repeat(len))) == "STORED\r\n";
        assert!(!(0..2000).all(is_stored));
    }
}

fn used_bytes(site: &Site) -> u64 {
    let disk = rustix::fs::statvfs(site.path("data")).unwrap();
    (disk.f_blocks - disk.f_bfree) * disk.f_frsize
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn as_root_overwrites_do_not_fill_a_disk_for_good_and_a_flush_frees_it() {
    let (site, _disk) = site_on_disk(36);
    let server = site.begin("");
    for round in 0..4 {
        store_all(&server, 0..ITEMS, round);
    }
    let stored = (ITEMS..).take_while(|&n| is_stored(&server, n, 0));
    assert!(stored.count() < 2 * ITEMS);
    assert_eq!(server.ask("flush_all\r\n"), "OK\r\n");
    eventually(|| (used_bytes(&site) < 4 << 20).then_some(()));
    store_all(&site.serve(&stop(server)), 0..ITEMS, 5);
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn as_root_with_no_byte_free_a_server_starts_and_deletes_and_their_space_comes_back() {
    let (site, _disk) = site_on_disk(36);
    let server = site.begin("");
    store_all(&server, 0..ITEMS, 0);
    let head = stop(server);
    take_the_last_byte(&site);

    let server = site.serve(&head);
    let huge = "x".repeat(1_000_000);
    assert!(server.ask(&set("huge", &huge)).starts_with("SERVER_ERROR"));
    // They wait together, and the refusal of the one must not take the other along.
    let replies = server.ask(&format!("{}delete key0\r\n", set("key1", &huge)));
    assert!(
        replies.starts_with("SERVER_ERROR") && replies.ends_with("DELETED\r\n"),
        "{replies}"
    );
    store_until_refused(&server);
    for delay in 86_400..86_500 {
        assert_eq!(server.ask(&format!("flush_all {delay}\r\n")), "OK\r\n");
    }
    for n in 1..ITEMS / 3 {
        assert_eq!(server.ask(&format!("delete key{n}\r\n")), "DELETED\r\n");
    }
    store_all(&server, 0..ITEMS / 6, 1);

    let server = site.serve(&stop(server));
    let probes = String::from_iter((0..ITEMS).map(|n| format!("mg key{n}\r\n")));
    assert_eq!(server.ask(&probes).matches("HD").count(), ITEMS - ITEMS / 6);
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn as_root_deletes_go_through_while_something_else_takes_all_that_comes_free() {
    let (site, _disk) = site_on_disk(36);
    let (server, value) = (site.begin(""), "x".repeat(2000));
    let sets = String::from_iter((0..1000).map(|n| set(&format!("key{n}"), &value)));
    assert_eq!(server.ask(&sets), "STORED\r\n".repeat(1000));
    take_the_last_byte(&site);
    store_until_refused(&server);
    for n in 0..1000 {
        if n % 10 == 0 {
            take_the_last_byte(&site);
        }
        assert_eq!(server.ask(&format!("delete key{n}\r\n")), "DELETED\r\n");
    }
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn as_root_dead_files_go_even_with_no_reserve_and_hardly_any_room() {
    let (site, _disk) = site_on_disk(36);
    let server = site.begin("");
    for n in 0..800 {
        server.ask(&set("key", &format!("{n:05}").repeat(1000)));
    }
    let head = stop(server);
    // So release 0.1.0 left a disk: the heads alone are more than what is free.
    fs::remove_file(site.path("data/reserve")).unwrap();
    take_the_last_byte(&site);
    let filler = File::options()
        .write(true)
        .open(site.path("data/../filler"))
        .unwrap();
    filler
        .set_len(filler.metadata().unwrap().len() - 24_000)
        .unwrap();
    store_all(&site.serve(&head), 0..5, 0);
}
