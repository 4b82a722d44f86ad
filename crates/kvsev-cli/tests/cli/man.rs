//! `kvsev man`, and the help that it shares its texts with.

use std::fs;
use std::os::unix::fs::symlink;

use crate::user::User;

#[test]
fn each_command_has_a_page_with_its_long_help() {
    let user = User::new();
    user.run(&["man", "share/man1"]).says(&[]);
    let page = |name: &str| fs::read_to_string(user.path(format!("share/man1/{name}.1"))).unwrap();

    let listing = include_str!("../../../../api/command.txt").lines();
    let commands = Vec::from_iter(listing.filter(|it| !it.contains(" -") && !it.contains('<')));
    for command in &commands {
        assert!(page(&command.replace(' ', "-")).contains(".SH NAME"));
    }
    let files = fs::read_dir(user.path("share/man1")).unwrap();
    assert_eq!(files.count(), commands.len());

    assert!(page("kvsev-serve").contains(".SH SIGNALS\n.TP\n"));
    user.run(&["serve", "--help"])
        .says(&["Signals:", "SIGUSR2"]);
    assert!(!user.run(&["serve", "-h"]).stdout.contains("SIGUSR2"));
}

#[test]
fn it_replaces_its_own_pages() {
    let user = User::new();
    user.run(&["man", "."]).says(&[]);
    let page = fs::read_to_string(user.path("kvsev.1")).unwrap();
    user.write("kvsev.1", format!("{page}out of date\n"));
    user.run(&["man", "."]).says(&[]);
    assert_eq!(fs::read_to_string(user.path("kvsev.1")).unwrap(), page);
}

#[test]
fn whatever_else_is_in_the_way_is_named_and_left_alone() {
    let user = User::new();
    user.write("file/kvsev.1", "mine");
    user.write("folder/kvsev.1/inner", "mine");
    for (dir, target) in [("link", "../file/kvsev.1"), ("dangling", "../absent")] {
        fs::create_dir(user.path(dir)).unwrap();
        symlink(target, user.path(dir).join("kvsev.1")).unwrap();
    }
    for dir in ["file", "folder", "link", "dangling"] {
        let run = user.run(&["man", dir]);
        assert_eq!(run.status, Some(2));
        assert!(
            run.stderr.contains(&format!("{dir}/kvsev.1")),
            "{}",
            run.stderr
        );
        assert_eq!(fs::read_dir(user.path(dir)).unwrap().count(), 1);
    }
    let run = user.run(&["man", "file/kvsev.1"]);
    assert!(run.status == Some(2) && run.stderr.contains("file/kvsev.1"));
    assert_eq!(fs::read(user.path("file/kvsev.1")).unwrap(), b"mine");
    assert!(!user.path("absent").exists());
}
