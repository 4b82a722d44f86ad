//! Copies the shell's source with shuttle's threads and locks, so that it needs no switch of its own.

use std::path::Path;
use std::{env, fs, io};

const SOURCE: &str = "../../crates/kvsev-shell/src";

/// Threads come first.
const STAND_INS: [(&str, &str); 7] = [
    ("std::thread", "shuttle::thread"),
    ("std::sync::atomic", "shuttle::sync::atomic"),
    ("pollster::", "crate::locks::"),
    ("parking_lot::", "crate::locks::"),
    ("crossbeam_utils::sync::", "crate::locks::"),
    (
        "&T {\n        self.0.wait()",
        "&T { crate::locks::block_on(self.until())",
    ),
    // Few schedules would otherwise have a reader give up its turns and sleep.
    ("in 0..TURNS", "in 0..1"),
];

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::create_dir_all(to)?;
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        });
    }
    let text = fs::read_to_string(from)?;
    let code = text.split("#[cfg(test)]").next().unwrap_or_default();
    // `include!` takes no inner attribute.
    let is_kept = |line: &&str| !line.starts_with("//!") && !line.starts_with("#![forbid");
    let mut code = Vec::from_iter(code.lines().filter(is_kept)).join("\n");
    // Shuttle has no such threads, and only a durable store starts them.
    for (real, stand_in) in &STAND_INS[usize::from(code.contains("spawn_scoped"))..] {
        code = code.replace(real, stand_in);
    }
    fs::write(to, code)
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={SOURCE}");
    for feature in ["embedded-host", "danger-tamper"] {
        println!("cargo::rustc-cfg=feature=\"{feature}\"");
    }
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    // A module that has moved would be there twice.
    fs::remove_dir_all(&out)?;
    copy(SOURCE.as_ref(), out.as_ref())
}
