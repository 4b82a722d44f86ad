//! A signer that never signs two messages for one slot: not after a kill, not from a restored
//! disk, and not beside a clone of itself.
//!
//! It answers each line `SLOT MESSAGE` of its input. ANCHOR is what knows the latest version of
//! its files: a host daemon, or an etcd witness on loopback. Only a witness also stops a clone of
//! the whole machine, since that would have a daemon of its own.
//!
//! ```text
//! kvsev keygen owner.key
//! kvsev host --listen unix:host.sock &
//! cargo run --release --bin signer -- init data owner.key unix:host.sock
//! printf '1 yes\n1 yes\n1 no\n' | cargo run --release --bin signer -- run data owner.key unix:host.sock
//! ```

#![forbid(unsafe_code)]

mod signer;

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use kvsev::{Builder, OwnerKey, Remedy, Store};
use kvsev_etcd::Etcd;

use crate::signer::Signer;

const USAGE: &str =
    "usage: signer init|run DIRECTORY OWNER_KEY_FILE unix:PATH|etcd://HOST:PORT/NAME";

fn main() -> Result<()> {
    let arguments = std::env::args_os().skip(1).map(|it| it.into_string().ok());
    let arguments: Vec<_> = arguments.collect::<Option<_>>().context(USAGE)?;
    let [verb, directory, key_file, anchor] = &arguments[..] else {
        bail!(USAGE);
    };
    let key = std::fs::read(key_file).with_context(|| format!("cannot read {key_file}"))?;
    let builder = (anchored(anchor)?.directory(directory)).owner_key(OwnerKey::decode(&key)?);
    // Never create what fails to open: an empty store has forgotten every slot.
    let store = match &verb[..] {
        "init" => builder.create()?,
        "run" => builder.build()?,
        _ => bail!(USAGE),
    };
    eprintln!("{}", store.protection());

    let signer = Signer::new(store.clone())?;
    writeln!(io::stdout(), "key {}", hex::encode(signer.public_key()))?;
    if verb == "run" {
        for line in io::stdin().lock().split(b'\n') {
            writeln!(io::stdout(), "{}", answer(&signer, &line?)?)?;
        }
    }
    store.close()?;
    Ok(())
}

fn anchored(anchor: &str) -> Result<Builder> {
    if !anchor.starts_with("etcd:") {
        return Ok(Store::builder().connect(anchor));
    }
    let witness = Etcd::builder(anchor.parse()?).build()?;
    Ok(Store::builder().witness(Arc::new(witness)))
}

/// An error ends the signer.
fn answer(signer: &Signer, line: &[u8]) -> Result<String> {
    let request = (str::from_utf8(line).ok().and_then(|it| it.split_once(' ')))
        .and_then(|(slot, message)| Some((slot.parse().ok()?, message)));
    let Some((slot, message)) = request else {
        return Ok("invalid: expected SLOT MESSAGE".into());
    };
    Ok(match signer.sign(slot, message) {
        Ok(Some(signature)) => format!("signed {}", hex::encode(signature.to_bytes())),
        Ok(None) => "refused: the slot has another message".into(),
        Err(error) => match error.remedy() {
            // No signature is out, so asking again is safe even if the slot was recorded.
            Remedy::Retry | Remedy::Resolve(_) => format!("later: {error}"),
            Remedy::GiveUp => format!("invalid: {error}"),
            Remedy::Alarm => return Err(error).context("ALARM: no more can be signed"),
        },
    })
}
