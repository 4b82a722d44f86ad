//! `kvsev attack`: runs the attack lab, and prints what happened as Markdown tables.

use std::process::ExitCode;

use kvsev_lab::{Finding, Outcome, Tally};
use serde_json::{Value, json};

use crate::args::Attack;
use crate::output::{complain, print};

const MODEL: &str = "a software model of SEV-SNP; no hardware was involved";

pub(crate) fn run(args: Attack) -> anyhow::Result<ExitCode> {
    let (text, json) = match args.campaign {
        None => attacks()?,
        Some(trials) => match kvsev_lab::campaign(trials, args.seed) {
            Ok(tallies) => campaign(&tallies, trials, args.seed),
            Err(failure) => {
                complain(&failure.into());
                return Ok(ExitCode::FAILURE);
            }
        },
    };
    print(&if args.json {
        format!("{json:#}\n")
    } else {
        text
    })?;
    Ok(ExitCode::SUCCESS)
}

fn attacks() -> anyhow::Result<(String, Value)> {
    let (rows, defences) = (kvsev_lab::what_stops_whom()?, kvsev_lab::defences()?);
    let outcome = |finding: &Finding| finding.outcome.to_string();

    let designs = rows.iter().take(1).flat_map(|row| &row.cells);
    let header = designs.map(|(design, _)| *design);
    let attackers = table(
        ["The attacker"].into_iter().chain(header),
        rows.iter().map(|row| {
            let outcomes = row.cells.iter().map(|(_, finding)| outcome(finding));
            [row.attacker.into()].into_iter().chain(outcomes).collect()
        }),
    );
    let further = table(
        ["The attacker", "The defence", "without it", "KVSEV"],
        defences.iter().map(|row| {
            let (without, with) = (outcome(&row.without), outcome(&row.with));
            vec![row.attack.into(), row.defence.into(), without, with]
        }),
    );
    let served = kvsev_lab::through_the_server()?;
    let in_the_server = table(
        ["The attacker alters", "Protocols", "unbound", "KVSEV"],
        served.iter().map(|row| {
            let protocols = Vec::from_iter(row.tries.iter().map(|it| it.protocol));
            // A row is as good as its worst try.
            let without = row.tries.iter().map(|it| it.without.outcome).min();
            let with = row.tries.iter().map(|it| it.with.outcome);
            let with = with.max_by_key(|&with| (with != Outcome::Caught, with));
            let outcomes = without.into_iter().chain(with).map(|it| it.to_string());
            let names = [row.altered.into(), protocols.join(", ")];
            names.into_iter().chain(outcomes).collect()
        }),
    );
    let text = format!(
        "What stops whom\n\n{attackers}\n\
         What each defence is for\n\n{further}\n\
         What waits in the server\n\n{in_the_server}\n\
         Each attack ran just now, on {MODEL}.\n\
         AMD's firmware proves no VM's end, so hardware is the column \"renewed; the host's word\",\n\
         or else \"with a witness\". A confidential VM with no host daemon is \"the witness alone\".\n"
    );

    let finding = |finding: &Finding| json!({ "outcome": outcome(finding), "seen": finding.seen });
    let json = json!({
        "machine": MODEL,
        "attackers": Value::from_iter(rows.iter().map(|row| json!({
            "attacker": row.attacker,
            "designs": Value::from_iter(row.cells.iter().map(|(design, found)| {
                json!({ "design": design, "outcome": outcome(found), "seen": found.seen })
            })),
        }))),
        "defences": Value::from_iter(defences.iter().map(|row| json!({
            "attack": row.attack,
            "defence": row.defence,
            "without": finding(&row.without),
            "with": finding(&row.with),
        }))),
        "server": Value::from_iter(served.iter().map(|row| json!({
            "altered": row.altered,
            "tries": Value::from_iter(row.tries.iter().map(|it| json!({
                "protocol": it.protocol,
                "without": finding(&it.without),
                "with": finding(&it.with),
            }))),
        }))),
    });
    Ok((text, json))
}

fn campaign(tallies: &[Tally], trials: u64, seed: u64) -> (String, Value) {
    let caught: u64 = tallies.iter().map(|tally| tally.caught).sum();
    let harmless: u64 = tallies.iter().map(|tally| tally.harmless).sum();
    let leased: u64 = tallies.iter().map(|tally| tally.leased).sum();
    let rows = tallies.iter().map(|t| (t.damage, t.caught, t.harmless));
    let counts = table(
        ["Damage", "caught", "harmless"],
        (rows.chain([("in all", caught, harmless)])).map(|(damage, caught, harmless)| {
            vec![damage.into(), caught.to_string(), harmless.to_string()]
        }),
    );
    let text = format!(
        "{counts}\n{leased} trials began with a read under a lease.\n\
         {trials} trials with seed {seed}: no wrong answer, panic or hang.\n"
    );
    let json = json!({
        "machine": MODEL,
        "trials": trials,
        "seed": seed,
        "caught": caught,
        "harmless": harmless,
        "leased": leased,
        "by_damage": Value::from_iter(tallies.iter().map(|tally| {
            json!({ "damage": tally.damage, "caught": tally.caught, "harmless": tally.harmless })
        })),
    });
    (text, json)
}

fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    body: impl Iterator<Item = Vec<String>>,
) -> String {
    let mut rows = vec![Vec::from_iter(header.into_iter().map(String::from))];
    rows.extend(body);
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max();
    let widths = Vec::from_iter((0..rows[0].len()).filter_map(width));
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Vec<String>| {
        let cells = (row.iter().zip(&widths)).map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    rows.iter().map(line).collect()
}
