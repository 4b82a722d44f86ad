//! `kvsev demo`, on directories as people have them.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::process::Command;

use crate::user::{Run, User};

const REFUSED: &str = ": integrity failure";

fn with_one_file() -> User {
    let user = User::new();
    user.write("motd", "hello");
    user
}

#[test]
fn stores_reads_rewrites_and_refuses_without_touching_the_files() {
    let user = with_one_file();
    user.write("deep/er/empty", "");
    user.write("long", vec![7; 100_000]);
    let modified = || user.path("motd").metadata().unwrap().modified().unwrap();
    let before = modified();
    user.run(&["demo"]).says(&[
        "stored      3 files, 97.66 KiB, sealed by epoch 1 ",
        "read back   3 files equal to the disk",
        "now epoch 4 ",
        "memory of epoch 1:",
        "\"deep/er/empty\": integrity failure",
    ]);
    assert_eq!(fs::read(user.path("motd")).unwrap(), b"hello");
    assert_eq!(modified(), before);
    assert_eq!(fs::read_dir(user.path("")).unwrap().count(), 3);
}

#[test]
#[ignore = "needs KVM"]
fn runs_on_kvm_guests() {
    let run = with_one_file().run(&["demo"]);
    run.says(&["protection  KVM:", "no hardware vouches", REFUSED]);
}

#[test]
#[ignore = "needs a /dev/kvm that is closed to unprivileged users"]
fn a_user_shut_out_of_kvm_gets_the_demo_and_the_remedy() {
    let run = with_one_file().run_unprivileged(&["demo"]);
    run.says(&["protection  Simulated:", "usermod -aG kvm", REFUSED]);
}

#[test]
fn leaves_out_what_git_ignores_and_nothing_else() {
    let user = User::new();
    user.write(".gitignore", "*\n");
    user.write("project/.gitignore", "/target\r\n*.log\r\n");
    user.write("project/.ignore", "src\n");
    for name in ["src/main.rs", "src/build.log", "target/big"] {
        user.write(format!("project/{name}"), "x");
    }
    user.run(&["demo", "project"])
        .says(&["stored      3 files"]);

    user.write("project/.git/HEAD", "x");
    user.run(&["demo", "project"])
        .says(&["stored      3 files"]);
    let run = user.run(&["demo", "project/src"]);
    run.says(&["stored      1 file,"]);
}

#[test]
fn a_bad_ignore_rule_is_named_and_the_others_hold() {
    let user = with_one_file();
    user.write(".gitignore", b"# caf\xe9\n[z-a]\nmotd\n");
    let named = "1 unparsable among the ignore rules: \".gitignore\"";
    user.run(&["demo"]).says(&["stored      1 file,", named]);
}

#[test]
fn says_why_a_directory_is_unusable() {
    let user = with_one_file();
    fs::create_dir(user.path("empty")).unwrap();
    symlink("loop", user.path("loop")).unwrap();
    for (dir, cause) in [
        ("empty", "no file to store"),
        ("mis\x1bsing", "\"mis\\u{1b}sing\": No such file"),
        ("motd", "Not a directory"),
        ("loop", "symbolic links"),
    ] {
        let run = user.run(&["demo", dir]);
        assert_eq!(run.status, Some(2), "{dir}");
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
}

#[test]
fn follows_no_link_and_opens_no_special_file() {
    let user = with_one_file();
    for (target, name) in [(".", "here"), ("loop", "loop"), ("motd", "twin")] {
        symlink(target, user.path(name)).unwrap();
    }
    let made = Command::new("mkfifo").arg(user.path("fifo")).status();
    assert!(made.unwrap().success());
    UnixListener::bind(user.path("socket")).unwrap();
    for dir in [".", "here"] {
        user.run(&["demo", dir]).says(&[
            "stored      1 file,",
            "3 symbolically linked: \"here\", ...",
            "2 special (FIFO, socket or device): \"fifo\", ...",
        ]);
    }
}

#[test]
fn does_not_wait_for_an_ignore_file_that_is_a_fifo() {
    let user = with_one_file();
    user.write("odd/file", "x");
    let fifo = user.path("odd/.gitignore");
    let made = Command::new("mkfifo").arg(&fifo).status();
    assert!(made.unwrap().success());
    // A demo that does wait is let go, so that it fails below.
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_secs(60));
        while File::options().write(true).open(&fifo).is_ok() {}
    });
    user.run(&["demo"]).says(&["for its .gitignore: \"odd\""]);
    let run = user.run(&["demo", "odd"]);
    assert_eq!(run.status, Some(2));
    assert!(run.stderr.contains("a FIFO or a device"), "{}", run.stderr);
}

#[test]
fn goes_on_past_what_it_may_not_read() {
    let user = with_one_file();
    user.write("secret", "x");
    user.write("private/diary", "x");
    let chmod = |mode| {
        for name in ["secret", "private"] {
            fs::set_permissions(user.path(name), Permissions::from_mode(mode)).unwrap();
        }
    };
    chmod(0o000);
    let run = user.run_unprivileged(&["demo"]);
    chmod(0o700);
    let left_out = "2 unreadable (permission denied): \"private\", ...";
    run.says(&["stored      1 file,", left_out, REFUSED]);
}

/// Other systems refuse names that are not UTF-8.
#[test]
#[cfg(target_os = "linux")]
fn keeps_odd_names_apart_and_escapes_them() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let user = User::new();
    let name = |bytes: &[u8]| std::path::Path::new("d\x07").join(OsStr::from_bytes(bytes));
    user.write(name(b"\x1b[2J\xfe"), "one");
    user.write(name(b"\x1b[2J\xff"), "two");
    symlink("x", user.path(name(b"a\nb\xff"))).unwrap();
    let run = user.run(&["demo", "d\x07"]);
    run.says(&["2 files equal", r#""a\nb\xFF""#, r#""\x1b[2J\xfe""#]);
    assert!(!run.stdout.contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn leaves_out_and_reports_what_is_too_large() {
    let user = with_one_file();
    for (name, len) in [("a", 600 << 10), ("b", 600 << 10), ("huge", (1 << 30) + 1)] {
        File::create(user.path(name)).unwrap().set_len(len).unwrap();
    }
    user.run(&["demo", "--max-mib", "1"]).says(&[
        "stored      2 files",
        "1 past the cap of 1 MiB (--max-mib): \"b\"",
        "1 over the value limit of 1 GiB: \"huge\"",
    ]);
}

#[test]
fn the_cap_bounds_empty_files_too() {
    let user = User::new();
    for n in 0..2100 {
        user.write(format!("{n:04}"), "");
    }
    let run = user.run(&["demo", "--max-mib", "1"]);
    run.says(&["2,032 files equal", "68 past the cap", "rewrote     100 "]);
}

#[test]
fn a_reader_that_has_left_changes_no_status() {
    let user = with_one_file();
    let (_, closed) = std::io::pipe().unwrap();
    Run::from(user.command(&["demo"]).stdout(closed).output().unwrap()).says(&[]);
}
