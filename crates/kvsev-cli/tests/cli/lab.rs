//! How `kvsev attack` and `kvsev demo` find `kvsev-lab`. Scripts take its place here, since Cargo
//! builds no other package's program for a test; `.ci/installs` runs the real one.

use std::path::Path;
use std::process::Command;

use crate::user::{Run, User};

/// `install` writes the file, so that no descriptor of ours can make it busy.
fn install(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    let mut install = Command::new("install");
    let status = install
        .arg("-D")
        .args([from.as_ref(), to.as_ref()])
        .status();
    assert!(status.unwrap().success());
}

fn with_kvsev_alone() -> User {
    let user = User::new();
    install(crate::PROGRAM, user.path("bin/kvsev"));
    user
}

/// A program that prints its name and its arguments, and exits with 7.
fn add_script(user: &User, name: &str) {
    let script = format!("#!/bin/sh\nprintf '%s|' {name} $CARGO_PKG_NAME \"$@\"\nexit 7\n");
    user.write("script", script);
    install(user.path("script"), user.path(name));
}

fn kvsev(user: &User, args: &[&str]) -> Command {
    let mut command = user.command_at(user.path("bin/kvsev"), args);
    command.env("PATH", user.path("path"));
    command
}

fn run(command: &mut Command) -> Run {
    command.output().unwrap().into()
}

#[test]
fn the_lab_is_sought_beside_the_command_and_then_on_the_path() {
    let user = with_kvsev_alone();
    let missing = run(&mut kvsev(&user, &["demo"]));
    assert_eq!(missing.status, Some(2));
    assert!(missing.stderr.contains("--path crates/kvsev-lab"));
    run(&mut kvsev(&user, &["demo", "--help"])).says(&["--max-mib"]);

    add_script(&user, "path/kvsev-lab");
    let found = run(&mut kvsev(&user, &["attack", "--campaign=3", "--json"]));
    assert_eq!(found.stdout, "path/kvsev-lab|attack|--campaign=3|--json|");

    add_script(&user, "bin/kvsev-lab");
    let found = run(&mut kvsev(&user, &["demo", "--", "-a b"]));
    assert_eq!(found.stdout, "bin/kvsev-lab|demo|--|-a b|");
    assert_eq!(found.status, Some(7));
}

#[test]
fn under_cargo_run_the_lab_is_built_from_the_same_source() {
    let user = with_kvsev_alone();
    add_script(&user, "bin/kvsev-lab");
    add_script(&user, "cargo");
    user.write("crates/kvsev-lab/Cargo.toml", "");
    let printed = |package| {
        let mut command = kvsev(&user, &["demo"]);
        command.env("CARGO", user.path("cargo"));
        command.env("CARGO_MANIFEST_DIR", user.path("crates/kvsev-cli"));
        run(command.env("CARGO_PKG_NAME", package)).stdout
    };
    let (ours, manifest) = (
        printed("kvsev-cli"),
        user.path("crates/kvsev-lab/Cargo.toml"),
    );
    let start = format!("cargo|run|--manifest-path|{}|", manifest.display());
    assert!(
        ours.starts_with(&start) && ours.ends_with("|--|demo|"),
        "{ours}"
    );
    assert_eq!(printed("another"), "bin/kvsev-lab|another|demo|");
}
