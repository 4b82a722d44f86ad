//! Large values in a file.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::Duration;

use kvsev::{Acknowledge, OwnerKey, Store};
use kvsev_server::{Config, Server, TierFile};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::NamedTempFile;

use crate::support::*;

const USED: &str = "extstore_bytes_used";

fn with_tier(path: &Path, capacity: u64) -> impl FnOnce(&mut Config) {
    move |config| {
        config.tier = Some(TierFile::new(path, capacity));
        config.max_item_size = 64 << 10;
    }
}

fn start_with_tier(capacity: u64) -> (Fixture, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    (start_with(with_tier(file.path(), capacity)), file)
}

#[test]
fn every_command_answers_as_it_does_without_a_tier() {
    for acknowledge in [Acknowledge::Sealed, Acknowledge::Queued] {
        let file = NamedTempFile::new().unwrap();
        let tiered = start_with(|config| {
            with_tier(file.path(), 64 << 20)(config);
            config.tier.as_mut().unwrap().item_size = 4;
            (config.acknowledge, config.cas) = (acknowledge, false);
        });
        let plain = start_with(|config| config.cas = false);
        let (mut ours, mut theirs) = (tiered.connect(), plain.connect());
        let mut rng = StdRng::seed_from_u64(1);
        let mut command = || {
            let key = format!("k{}", rng.random_range(0..6));
            let data = "7".repeat([0, 3, 5, 12, 900][rng.random_range(0..5)]);
            let storing = ["set", "set", "add", "replace", "append", "prepend"];
            match rng.random_range(0..100) {
                0..40 => set(&key, &data).replacen("set", storing[rng.random_range(0..6)], 1),
                40..60 => format!("get {key} k0 k1\r\n"),
                60..65 => format!("gat {} {key}\r\n", rng.random_range(900..999)),
                65..70 => format!("touch {key} {}\r\n", rng.random_range(-1..1)),
                70..80 => format!("incr {key} 99999\r\n"),
                80..88 => format!("mg {key} s v f\r\n"),
                88..92 => format!("md {key} I\r\n"),
                92..99 => format!("delete {key}\r\n"),
                _ => "flush_all\r\n".into(),
            }
        };
        let mut longest = 0;
        for round in 0..300 {
            let pipeline: String = (0..1 + round % 7).map(|_| command()).collect();
            assert_eq!(ours.ask(&pipeline), theirs.ask(&pipeline), "{pipeline}");
            longest = fs::metadata(&file).unwrap().len().max(longest);
        }
        assert!(longest > 2000);
        assert_eq!(tiered.stat("kvsev_tier_refusals"), 0);

        ours.ask("delete k0\r\ndelete k1\r\ndelete k2\r\ndelete k3\r\ndelete k4\r\n");
        ours.set("k5", &data(0));
        eventually(|| tiered.stat(USED) == 4112);
        ours.ask("flush_all\r\n");
        eventually(|| tiered.stat(USED) == 0);
    }
}

#[test]
fn it_holds_ten_times_its_memory_limit_and_the_file_shows_none_of_it() {
    let file = NamedTempFile::new().unwrap();
    let fixture = start_with(|config| {
        with_tier(file.path(), 64 << 20)(config);
        config.memory_limit = 2 << 20;
    });
    let (mut client, numbers) = (fixture.connect(), Vec::from_iter(0..2600));
    let data = |n| data(n).repeat(2);
    for numbers in numbers.chunks(50) {
        let sets: String = numbers
            .iter()
            .map(|&n| set(&format!("k{n}"), &data(n)))
            .collect();
        assert_eq!(client.ask(&sets), "STORED\r\n".repeat(50));
    }
    for n in numbers {
        let key = format!("k{n}");
        assert!(client.get(&key) == hit(&key, &data(n)), "{key}");
    }
    assert!(fixture.stat(USED) > 10 * (2 << 20));
    assert!(
        !fs::read(&file)
            .unwrap()
            .windows(8)
            .any(|it| it == b"text    ")
    );
    assert!(client.ask("stats cachedump 1 1\r\n").contains("[8192 b;"));
}

#[test]
fn eviction_keeps_within_the_file_and_spares_what_is_small_or_read() {
    let (fixture, file) = start_with_tier(2 << 20);
    let mut client = fixture.connect();
    client.set("small", "and old");
    for round in 0..150 {
        let numbers = round * 10..(round + 1) * 10;
        let sets: String = numbers.map(|n| set(&format!("k{n}"), &data(n))).collect();
        assert_eq!(client.ask(&sets), "STORED\r\n".repeat(10));
        assert_eq!(client.get("k0"), hit("k0", &data(0)));
    }
    assert!(fs::metadata(&file).unwrap().len() <= 2 << 20);
    eventually(|| ((3 << 19)..=(7 << 18)).contains(&fixture.stat(USED)));
    assert!(fixture.stat("evictions") > 800);
    assert_eq!(client.get("k1"), "END\r\n");
    assert_eq!(client.get("k1499"), hit("k1499", &data(1499)));
    assert_eq!(client.get("small"), hit("small", "and old"));
}

#[test]
fn without_eviction_values_fill_the_file_and_then_memory() {
    let file = NamedTempFile::new().unwrap();
    let fixture = start_with(|config| {
        with_tier(file.path(), 128 << 10)(config);
        (config.memory_limit, config.evict) = (128 << 10, false);
    });
    let mut client = fixture.connect();
    let is_stored = |n: &usize| client.ask(&set(&format!("k{n}"), &data(*n))) == "STORED\r\n";
    let count = (0..100).take_while(is_stored).count();
    assert!((50..62).contains(&count), "{count}");
    assert!(fixture.stat("kvsev_tier_refusals") > 0);
    for (n, key) in (0..count).map(|n| (n, format!("k{n}"))) {
        assert_eq!(client.get(&key), hit(&key, &data(n)));
    }
}

#[test]
fn a_changed_replayed_or_truncated_file_is_a_server_error() {
    let attacks: [fn(&File, &[u8]); 3] = [
        |file, _| file.write_all_at(&[0; 16], 1000).unwrap(),
        |file, old| file.write_all_at(old, 0).unwrap(),
        |file, _| file.set_len(1000).unwrap(),
    ];
    for attack in attacks {
        let (fixture, file) = start_with_tier(1 << 20);
        let mut client = fixture.connect();
        client.set("k", &data(1));
        let old = fs::read(&file).unwrap();
        client.set("k", "small");
        eventually(|| fixture.stat(USED) == 0);
        client.set("k", &data(2));
        client.set("other", "small");

        attack(file.as_file(), &old);
        for request in [
            "get k\r\n",
            "mg k v\r\n",
            "gat 9 k\r\n",
            "append k 0 0 1\r\nx\r\n",
        ] {
            assert_eq!(client.ask(request), DAMAGED, "{request}");
        }
        assert_eq!(fixture.stat("kvsev_integrity_failures"), 4);
        assert_eq!(client.get("other"), hit("other", "small"));
        client.set("k", &data(3));
        assert_eq!(client.get("k"), hit("k", &data(3)));
    }
}

#[test]
fn an_old_value_keeps_its_space_until_its_successor_is_sealed() {
    let (fixture, _file) = start_with_tier(1 << 20);
    let (mut writer, mut reader) = (fixture.connect(), fixture.connect());
    writer.set("k", &data(1));
    fixture.holding_seals(|| {
        writer.send(set("k", &data(2)) + &set("other", &data(3)) + "mn\r\n");
        eventually(|| fixture.stat(USED) == 3 * 4112);
        assert_eq!(reader.get("k"), hit("k", &data(1)));
    });
    assert_eq!(writer.replies(), "STORED\r\n".repeat(2));
    eventually(|| fixture.stat(USED) == 2 * 4112);
}

#[test]
#[cfg(target_os = "linux")]
fn a_flush_gives_the_files_space_back() {
    let (fixture, file) = start_with_tier(4 << 20);
    let (mut client, size) = (fixture.connect(), || fs::metadata(&file).unwrap());
    (0..200).for_each(|n| client.set(&format!("k{n}"), &data(n)));
    assert!(size().blocks() * 512 > 200 * 4096);

    // Its value is written before the flush frees the others, and so lies beyond them.
    let replies = client.ask(&("flush_all\r\n".to_owned() + &set("last", &data(0))));
    assert_eq!(replies, "OK\r\nSTORED\r\n");
    eventually(|| size().blocks() * 512 < 20 * 4096);
    assert_eq!(client.get("last"), hit("last", &data(0)));
    client.ask("flush_all\r\n");
    eventually(|| size().len() == 48);
}

#[test]
fn reads_that_race_overwrites_are_no_errors() {
    let (fixture, _file) = start_with_tier(1 << 20);
    let (mut writer, mut reader) = (fixture.connect(), fixture.connect());
    writer.set("k", &data(0));
    thread::scope(|scope| {
        let writing = scope.spawn(|| (1..400).for_each(|n| writer.set("k", &data(n))));
        let mut latest = 0;
        while !writing.is_finished() {
            let found = reader.get("k");
            latest = (latest..400)
                .find(|&n| found == hit("k", &data(n)))
                .expect(&found);
        }
    });
    assert_eq!(fixture.stat("kvsev_integrity_failures"), 0);
}

#[test]
fn a_durable_store_finds_its_values_again_and_does_not_start_without_them() {
    let folder = tempfile::tempdir().unwrap();
    let (path, owner) = (folder.path().join("tier"), OwnerKey::generate().unwrap());
    let builder = Store::builder().simulated().owner_key(owner);
    let builder = builder.directory(folder.path().join("data"));
    let Fixture { server, store } = {
        let fixture = start_on(builder.clone().create().unwrap(), with_tier(&path, 1 << 20));
        let mut client = fixture.connect();
        (0..4).for_each(|n| client.set(&format!("k{}", n % 3), &data(n)));
        fixture
    };
    drop(server);
    let store = builder.expect_head(store.close().unwrap()).build().unwrap();

    let mut config = Config::default();
    config.listen = vec![kvsev_server::Endpoint::Tcp("127.0.0.1:0".parse().unwrap())];
    let refusal = Server::start(store.clone(), config).unwrap_err();
    assert!(refusal.to_string().contains("lies in a tier"), "{refusal}");

    let fixture = start_on(store, with_tier(&path, 1 << 20));
    let mut client = fixture.connect();
    assert_eq!(fixture.stat(USED), 3 * 4112);
    (4..7).for_each(|n| client.set(&format!("k{n}"), &data(n)));
    for (key, n) in [("k0", 3), ("k1", 1), ("k2", 2), ("k6", 6)] {
        assert_eq!(client.get(key), hit(key, &data(n)));
    }
    client.ask("delete k1\r\n");
    eventually(|| fixture.stat(USED) == 5 * 4112);
}

const SMALL_VALUES: usize = 3200;

/// A durable server whose file is just large enough for [`SMALL_VALUES`] of 80 bytes each.
fn start_cramped(site: &Site, store: Store) -> Fixture {
    start_on(store, |config| {
        with_tier(&site.path("tier"), 256 << 10)(config);
        config.tier.as_mut().unwrap().item_size = 32;
    })
}

/// Fills the file with small values, and deletes those with even numbers.
fn fragment(fixture: &Fixture) {
    let (mut client, numbers) = (fixture.connect(), Vec::from_iter(0..SMALL_VALUES));
    for numbers in numbers.chunks(200) {
        let set = |n| format!("set k{n} {n} 9000 64 noreply\r\n{n:64}\r\n");
        assert_eq!(client.ask(&String::from_iter(numbers.iter().map(set))), "");
    }
    let delete = |n| format!("delete k{n} noreply\r\n");
    client.ask(&String::from_iter(numbers.iter().step_by(2).map(delete)));
    eventually(|| fixture.stat(USED) == SMALL_VALUES as u64 / 2 * 80);
}

/// The data, flags and CAS ids of the small values.
fn small_items(fixture: &Fixture) -> String {
    let (mut client, numbers) = (fixture.connect(), Vec::from_iter(0..SMALL_VALUES));
    let get = |n: &usize| format!("mg k{n} k v f c q\r\n");
    let ask = |numbers: &[usize]| client.ask(&String::from_iter(numbers.iter().map(get)));
    numbers.chunks(200).map(ask).collect()
}

fn takes_a_large_value(fixture: &Fixture) -> bool {
    let refusals = fixture.stat("kvsev_tier_refusals");
    fixture.connect().set("large", &data(0).repeat(12));
    fixture.stat("kvsev_tier_refusals") == refusals
}

#[test]
fn small_holes_are_joined_for_a_large_value_and_a_restart_finds_what_has_moved() {
    let site = Site::new();
    let fixture = start_cramped(&site, site.create());
    fragment(&fixture);
    let items = small_items(&fixture);
    assert_eq!(items.matches("VA 64").count(), SMALL_VALUES / 2);

    assert!(!takes_a_large_value(&fixture));
    eventually(|| takes_a_large_value(&fixture));
    assert!(small_items(&fixture) == items);
    fixture.stop();

    let fixture = start_cramped(&site, site.open());
    assert!(small_items(&fixture) == items);
    let mut client = fixture.connect();
    assert!(client.get("large") == hit("large", &data(0).repeat(12)));
    assert!(client.ask("mg k3199 t\r\n").len() == "HD t9000\r\n".len());
    assert_eq!(fixture.stat(USED), 1600 * 80 + 12 * 4096 + 16);
}

#[test]
fn a_write_between_a_values_copy_and_its_swap_wins() {
    let site = Site::new();
    let fixture = start_cramped(&site, site.create());
    fragment(&fixture);
    fixture.stop();

    // These holes are older than the server.
    let fixture = start_cramped(&site, site.open());
    let (mut writer, mut other) = (fixture.connect(), fixture.connect());
    let (used, new) = (fixture.stat(USED), "n".repeat(64));
    fixture.holding_seals(|| {
        writer.send(set("k1801", &new) + "delete k1803\r\nmn\r\n");
        eventually(|| fixture.stat(USED) == used + 80);
        other.send(set("large", &data(0).repeat(12)) + "mn\r\n");
        eventually(|| fixture.stat(USED) > used + 100 * 80);
    });
    assert_eq!(writer.replies(), "STORED\r\nDELETED\r\n");
    assert_eq!(other.replies(), "STORED\r\n");

    eventually(|| fs::metadata(site.path("tier")).unwrap().len() < 150 << 10);
    assert_eq!(writer.get("k1801"), hit("k1801", &new));
    assert_eq!(writer.get("k1803"), "END\r\n");
    assert_eq!(fixture.stat(USED), used - 80);
}

#[test]
fn backups_beside_a_compaction_restore_whole() {
    let site = Site::new();
    let fixture = start_cramped(&site, site.create());
    fragment(&fixture);
    let (items, mut backups) = (small_items(&fixture), Vec::new());
    assert!(!takes_a_large_value(&fixture));
    eventually(|| {
        let backup = site.path(&format!("backup{}", backups.len()));
        fixture.store.backup(&backup).unwrap();
        backups.push(backup);
        // A paused compaction looks again only now and then.
        thread::sleep(Duration::from_millis(20 * backups.len() as u64));
        fs::metadata(site.path("tier")).unwrap().len() < 150 << 10
    });
    for backup in backups.iter().take(3) {
        let copy = Site::new();
        (copy.tier("tier").restore(&copy.builder("data"), backup)).unwrap();
        assert!(small_items(&copy.serve("data", Some("tier")).unwrap()) == items);
    }
}

/// A kill can leave that, between a compaction's last move and its end.
#[test]
fn a_free_end_that_a_start_finds_is_given_back() {
    let site = Site::new();
    let large = |config: &mut kvsev_server::Config| {
        config.tier = Some(kvsev_server::TierFile::new(site.path("tier"), 32 << 20));
    };
    let fixture = start_on(site.create(), large);
    fixture.connect().set("k", &data(0));
    fixture.stop();
    let file = fs::File::options()
        .write(true)
        .open(site.path("tier"))
        .unwrap();
    file.set_len(30 << 20).unwrap();
    let fixture = start_on(site.open(), large);
    eventually(|| file.metadata().unwrap().len() < 1 << 20);
    assert_eq!(fixture.connect().get("k"), hit("k", &data(0)));
}

#[test]
fn a_file_of_mostly_holes_is_shortened_down_to_a_damaged_value_and_then_left_alone() {
    let (fixture, file) = start_with_tier(32 << 20);
    let (mut client, size) = (fixture.connect(), || fs::metadata(&file).unwrap());
    let (key, data) = (|n| format!("k{n}"), |n| data(n).repeat(15));
    (0..240).for_each(|n| client.set(&key(n), &data(n)));
    let in_k79 = 79 * (15 * 4096 + 16) + 1000;
    let flip = || {
        let mut byte = [0];
        file.as_file().read_exact_at(&mut byte, in_k79).unwrap();
        file.as_file().write_all_at(&[!byte[0]], in_k79).unwrap();
    };
    flip();

    let (kept, deleted): (Vec<_>, Vec<_>) = (0..240).partition(|n| n % 20 == 19);
    let delete = |n| format!("delete k{n}\r\n");
    client.ask(&String::from_iter(deleted.iter().map(delete)));
    eventually(|| size().len() < 6 << 20);
    eventually(|| {
        let before = size().modified().unwrap();
        thread::sleep(Duration::from_millis(1200));
        size().modified().unwrap() == before
    });

    assert_eq!(client.get("k79"), DAMAGED);
    flip();
    for n in kept {
        assert!(client.get(&key(n)) == hit(&key(n), &data(n)), "{n}");
    }
    assert_eq!(fixture.stat(USED), 12 * (15 * 4096 + 16));
}
