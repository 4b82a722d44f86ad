//! The manual's links lead somewhere, and the tests that it names exist.

use std::fs;
use std::path::{Path, PathBuf};

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension)
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// The text and the target of each link.
fn links(prose: &str) -> impl Iterator<Item = (&str, &str)> {
    prose.match_indices("](").filter_map(|(at, _)| {
        let (_, text) = prose[..at].rsplit_once('[')?;
        let (target, _) = prose[at + 2..].split_once(')')?;
        Some((text, target))
    })
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let kept = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    let slug = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        String::from_iter(title.replace(' ', "-").chars().filter(kept))
    };
    let prose = prose(page);
    (prose.lines()).any(|line| line.starts_with('#') && slug(line) == anchor)
}

fn is_function_name(word: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    word.contains('_') && word.chars().all(plain)
}

fn defines(source: &str, name: &str) -> bool {
    ["(", "<"]
        .iter()
        .any(|next| source.contains(&format!("fn {name}{next}")))
}

#[test]
fn every_link_leads_to_its_file_heading_or_test() {
    let pages = entries(&workspace()).chain(entries(&workspace().join("docs")));
    let (mut named_tests, mut broken) = (0, Vec::new());
    for page in pages.filter(|path| has_extension(path, "md")) {
        for (text, target) in links(&prose(&page)).filter(|(_, it)| !it.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let name = text.trim_matches('`');
            let names_a_test = is_function_name(name) && has_extension(&file, "rs");
            named_tests += usize::from(names_a_test);
            let is_sound = file.exists()
                && (anchor.is_empty() || has_heading(&file, anchor))
                && (!names_a_test || defines(&read(&file), name));
            if !is_sound {
                broken.push(format!("{}: [{text}]({target})", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(named_tests > 20, "{named_tests}");
}

fn read_sources(folder: &Path, into: &mut String) {
    for path in entries(folder) {
        if path.is_dir() && !path.ends_with("target") {
            read_sources(&path, into);
        } else if has_extension(&path, "rs") {
            into.push_str(&read(&path));
        }
    }
}

#[test]
fn every_test_that_the_threat_model_names_exists() {
    let mut sources = String::new();
    for folder in ["crates", "snp-host", "tests"] {
        read_sources(&workspace().join(folder), &mut sources);
    }
    let page = prose(&workspace().join("docs/threat-model.md"));
    let quoted = page.split('`').skip(1).step_by(2);
    let names = Vec::from_iter(quoted.filter(|word| is_function_name(word)));
    assert!(names.len() > 20, "{names:?}");
    for name in names {
        assert!(defines(&sources, name), "{name}");
    }
}
