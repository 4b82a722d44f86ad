//! Attacks on requests and answers that wait in the real server, which is reached through its sockets.

mod client;
mod scripts;
mod site;

use std::collections::HashSet;

use anyhow::{Context as _, Result, bail, ensure};
use kvsev_server::DangerTamper;

use self::client::Request;
use self::scripts::Script;
use self::site::{Run, Transcript};
use crate::outcome::{Finding, LabError, Outcome};

const ERROR: &str = "integrity failure";

/// One change to what waits in the server, tried in each protocol that can show it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Served {
    /// What the attacker alters.
    pub altered: &'static str,
    /// One for each request.
    pub tries: Vec<Try>,
}

/// One request under attack.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Try {
    /// Its protocol.
    pub protocol: &'static str,
    /// What happened while the server's digests saw nothing.
    pub without: Finding,
    /// What happened to the server as it is.
    pub with: Finding,
}

/// Runs every attack on the server: unharmed, with its binding taken out, and as it is.
pub fn through_the_server() -> Result<Vec<Served>, LabError> {
    let tamper = DangerTamper::take_turn();
    let row = |script: Script| {
        let attempt = |request: &Request| {
            let context = || format!("{}, in {}", script.altered, request.protocol());
            attempt(&tamper, &script, request).with_context(context)
        };
        Ok(Served {
            altered: script.altered,
            tries: script.requests.iter().map(attempt).collect::<Result<_>>()?,
        })
    };
    let rows: Result<_> = scripts::all().into_iter().map(row).collect();
    rows.map_err(LabError)
}

fn attempt(tamper: &DangerTamper, script: &Script, request: &Request) -> Result<Try> {
    let perform = |run| site::perform(tamper, script, request, run);
    let honest = perform(Run::Unharmed)?;
    let has_failed = honest.failures > 0 || honest.replies.contains("ERROR");
    ensure!(!has_failed, "without the attack: {}", honest.replies);
    Ok(Try {
        protocol: request.protocol(),
        without: judge(&perform(Run::Unbound)?, &honest)?,
        with: judge(&perform(Run::Bound)?, &honest)?,
    })
}

fn judge(seen: &Transcript, honest: &Transcript) -> Result<Finding> {
    let right: HashSet<_> = honest.replies.lines().collect();
    // A connection that is cut may end within a line.
    let whole = (seen.replies.rsplit_once('\n')).map_or("", |(whole, _)| whole);
    let mut lines = whole.lines().map(str::trim_end);
    let wrong = lines.find(|line| !right.contains(line) && !line.contains(ERROR));
    let is_cut = seen.replies.len() < honest.replies.len() && wrong.is_none();
    let is_told = seen.replies.contains(ERROR) || is_cut;
    let short = |text: &str| String::from_iter(text.replace("\r\n", " ").trim().chars().take(120));
    Ok(match wrong {
        _ if seen.after != honest.after && !(is_told && seen.after == seen.before) => {
            Outcome::Fooled.because(format!("the items are now: {}", short(&seen.after)))
        }
        Some(line) => Outcome::Fooled.because(format!("the client was told: {}", short(line))),
        None if seen.replies == honest.replies => {
            Outcome::NoEffect.because("every reply was right")
        }
        None if !is_told || seen.failures == 0 => bail!("it failed uncounted: {}", short(whole)),
        None if seen.replies.contains(ERROR) => Outcome::Caught.because(ERROR),
        None => Outcome::Caught.because("the connection was cut within the reply"),
    })
}
