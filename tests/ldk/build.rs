//! Takes LDK's store tests from the source of `lightning-persister`, which does not export them.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Those tests of its own store's pages that do not look at its files.
const PAGE_TESTS: [&str; 3] = [
    "test_paginated_listing",
    "test_paginated_listing_with_pagination",
    "test_page_token_after_deletion",
];

fn persister_source() -> Result<PathBuf, Box<dyn Error>> {
    let output = Command::new(env::var("CARGO")?)
        .args(["metadata", "--locked", "--format-version=1"])
        .args(["--filter-platform", &env::var("TARGET")?])
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr)?.into());
    }
    // A JSON parser would be compiled once more for this one path.
    let metadata = String::from_utf8(output.stdout)?;
    let library = r#""name":"lightning_persister","src_path":""#;
    let path = (metadata.split_once(library)).and_then(|(_, rest)| rest.split_once("lib.rs\""));
    Ok(path.ok_or("cargo names no lightning-persister")?.0.into())
}

fn cut_test(source: &str, name: &str) -> Option<String> {
    let (_, rest) = source.split_once(&format!("\tfn {name}() {{\n"))?;
    let (body, _) = rest.split_once("\n\t}\n")?;
    Some(format!("#[test]\nfn {name}() {{\n{body}\n}}\n"))
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    // The asynchronous migration is behind this feature, though it needs no runtime.
    println!("cargo::rustc-check-cfg=cfg(feature, values(\"tokio\"))");
    println!("cargo::rustc-cfg=feature=\"tokio\"");

    let (source, out) = (persister_source()?, env::var("OUT_DIR")?);
    let utilities = fs::read(source.join("test_utils.rs"))?;
    fs::write(Path::new(&out).join("utilities.rs"), utilities)?;

    let store = fs::read_to_string(source.join("fs_store/v2.rs"))?;
    let cut = |name| cut_test(&store, name).ok_or(format!("LDK has no test {name}"));
    let tests: Result<String, _> = PAGE_TESTS.into_iter().map(cut).collect();
    Ok(fs::write(Path::new(&out).join("pages.rs"), tests?)?)
}
