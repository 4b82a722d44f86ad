//! `kvsev attack`, and the two pages that quote it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

/// The threat model has the first table, and the lab's own page the other two.
fn documented() -> String {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = [("../../docs/threat-model.md", 1), ("attacks.md", 2)].map(|(page, tables)| {
        let text = fs::read_to_string(lab.join(page)).unwrap();
        assert_eq!(attacker_tables(&text).len(), tables, "{page}");
        text
    });
    pages.join("\n")
}

fn attack(flags: &[&str]) -> Output {
    let mut command = Command::new(crate::PROGRAM);
    command.arg("attack").args(flags).output().unwrap()
}

fn printed(flags: &[&str]) -> String {
    let output = attack(flags);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The cells of each Markdown table whose first column is the attacker, without the rule.
fn attacker_tables(text: &str) -> Vec<Vec<Vec<&str>>> {
    fn rows(table: &str) -> Vec<Vec<&str>> {
        let rows = table.lines().filter(|line| !line.contains("---"));
        rows.map(|row| row.trim_matches('|').split('|').map(str::trim).collect())
            .collect()
    }
    let paragraphs = text.split("\n\n");
    let tables = paragraphs.filter(|paragraph| paragraph.starts_with("| The attacker "));
    tables.map(rows).collect()
}

#[test]
fn the_printed_tables_are_those_of_the_threat_model_and_the_labs_page() {
    let (printed, documented) = (printed(&[]), documented());
    let tables = attacker_tables(&printed);
    assert_eq!(tables.len(), 3, "{printed}");
    assert_eq!(tables, attacker_tables(&documented), "{printed}");
    assert!(printed.contains("no hardware was involved"));
}

#[test]
fn json_has_the_same_outcomes_and_what_each_victim_said() {
    let json: Value = serde_json::from_str(&printed(&["--json"])).unwrap();
    let documented = documented();
    let tables = attacker_tables(&documented);

    let attackers = json["attackers"].as_array().unwrap();
    assert_eq!(attackers.len(), tables[0].len() - 1);
    for (row, cells) in attackers.iter().zip(&tables[0][1..]) {
        assert_eq!(row["attacker"], cells[0]);
        for column in 1..cells.len() {
            let cell = &row["designs"][column - 1];
            assert_eq!(cell["design"], tables[0][0][column]);
            assert_eq!(cell["outcome"], cells[column]);
            assert_eq!(
                cell["seen"] == "it read the old value",
                cells[column] == "fooled"
            );
        }
    }
    let defences = json["defences"].as_array().unwrap().iter().map(|row| {
        let (without, with) = (&row["without"]["outcome"], &row["with"]["outcome"]);
        [&row["attack"], &row["defence"], without, with].map(|cell| cell.as_str().unwrap())
    });
    assert_eq!(tables[1][1..], Vec::from_iter(defences));

    let (served, table) = (json["server"].as_array().unwrap(), tables.last().unwrap());
    assert_eq!(served.len(), table.len() - 1);
    for (row, cells) in served.iter().zip(&table[1..]) {
        let tries = row["tries"].as_array().unwrap();
        let protocols = Vec::from_iter(tries.iter().map(|it| it["protocol"].as_str().unwrap()));
        assert_eq!(row["altered"], cells[0]);
        assert_eq!(protocols.join(", "), cells[1]);
        for it in tries {
            assert_eq!(it["without"]["outcome"], "fooled", "{row}");
            assert_eq!(it["with"]["outcome"], "caught", "{row}");
        }
    }
}

#[test]
fn a_campaign_accounts_for_every_trial() {
    let json = printed(&["--campaign", "300", "--seed", "9", "--json"]);
    let json: Value = serde_json::from_str(&json).unwrap();
    let count = |name: &str| json[name].as_u64().unwrap();
    assert_eq!(
        (count("caught") + count("harmless"), count("seed")),
        (300, 9)
    );
    let text = printed(&["--campaign", "20"]);
    assert!(text.ends_with("20 trials with seed 1: no wrong answer, panic or hang.\n"));
}

#[test]
fn a_campaign_needs_a_positive_number_of_trials() {
    for flags in [
        &["--campaign", "0"],
        &["--campaign", "many"],
        &["--seed", "1"],
    ] {
        let output = attack(flags);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("--campaign"));
    }
}
