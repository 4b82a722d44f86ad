//! `kvsev serve` beside memcached, each with one worker.

use kvsev_bench::{Load, Protocol, figure};

use super::loading::Pipeline;
use super::row::{Target, at_least, at_most};
use super::{Session, memcaslap};
use crate::rounds::{Samples, alternate};
use crate::servers::{Server, Setup, Timing, throughputs};

pub(super) const TARGETS: [Target; 9] = [
    at_most(
        "server-memory",
        "Resident bytes an item, times memcached's",
        1.2,
    ),
    at_least(
        "server-100",
        "Server, 50 connections, 100% reads, share of memcached",
        1.0,
    ),
    at_least("server-90", "Server, 90% reads", 0.5),
    at_least("server-10", "Server, 10% reads", 0.25),
    at_least(
        "server-pipelined",
        "Binary protocol, 16 deep, 90% reads",
        0.6,
    ),
    at_least(
        "server-projected",
        "**Projection**: hardware timing, 500 connections, 90% reads",
        0.7,
    ),
    at_least(
        "memcaslap-100",
        "Under memcaslap, 50 connections, 100% reads",
        1.0,
    ),
    at_least("memcaslap-90", "Under memcaslap, 90% reads", 0.5),
    at_least("memcaslap-10", "Under memcaslap, 10% reads", 0.25),
];
pub(super) const LOADS: [Target; 2] = [
    at_least("server-load", "Loading the pairs through one pipeline", 0.5),
    at_least("server-load-noreply", "The same with `noreply`", 0.5),
];
const READ_SHARES: [u8; 3] = [100, 90, 10];

/// `server-*` and `memcaslap-*`, on the same two servers.
///
/// One thread of `kvsev bench`'s generator drives the former. memcaslap reads only keys that it
/// wrote itself, far fewer than the store holds, and its writes insert. `server-memory` is the
/// growth of each server's resident memory, shortly after its pairs were stored. For
/// `server-projected`, the Auth VMs are in a daemon with `--project-hardware-timing`.
pub(super) fn compare(session: &mut Session) -> anyhow::Result<()> {
    let [
        memory,
        all,
        most,
        few,
        pipelined,
        projected,
        under_memcaslap @ ..,
    ] = TARGETS;
    let (rounds, turn, command) = (
        session.rounds,
        4 * session.turn,
        session.options.kvsev.clone(),
    );
    let setup = Setup {
        workers: 1,
        pairs: session.pairs as u64,
        value_len: 128,
    };
    let memcached = Server::memcached(setup)?;
    let kvsev = Server::kvsev(&command, Timing::Kvm, setup)?;
    let for_a_pair = |server: &Server| Some(server.growth()? / setup.pairs as f64);
    if let (Some(ours), Some(theirs)) = (for_a_pair(&kvsev), for_a_pair(&memcached)) {
        let detail = format!("{}; memcached {}", figure(ours), figure(theirs));
        session.report(memory, Samples(vec![ours / theirs]), detail);
    }

    let loads = READ_SHARES.map(|reads| Load::new(reads, turn));
    let mut deep = Load::new(90, turn);
    (deep.protocol, deep.depth) = (Protocol::Binary, 16);
    for (target, load) in [all, most, few]
        .into_iter()
        .zip(loads)
        .chain([(pipelined, deep)])
    {
        if session.wants(&target) {
            report(
                session,
                target,
                &throughputs(rounds, &[&kvsev, &memcached], &load)?,
            );
        }
    }

    if session.wants(&projected) {
        let slowed = Server::kvsev(&command, Timing::Projected, setup)?;
        let mut load = Load::new(90, turn);
        // The warm-up uses up the successors that were booted between turns.
        (load.connections, load.warm_up) = (500, turn / 4);
        report(
            session,
            projected,
            &throughputs(rounds, &[&slowed, &memcached], &load)?,
        );
    }

    for (target, reads) in under_memcaslap.into_iter().zip(READ_SHARES) {
        if session.wants(&target) {
            let addresses = [kvsev.address, memcached.address];
            let rates = alternate(rounds, 2, |it| memcaslap::run(addresses[it], reads, turn))?;
            report(session, target, &rates);
        }
    }
    Ok(())
}

/// `server-load*`: a new server for each turn, and one connection that sends every `set` without
/// waiting.
pub(super) fn load(session: &mut Session) -> anyhow::Result<()> {
    let empty = Setup {
        workers: 1,
        pairs: 1,
        value_len: 128,
    };
    for (target, has_replies) in LOADS.into_iter().zip([true, false]) {
        if session.wants(&target) {
            let pipeline = Pipeline::new(session.pairs, has_replies);
            let rates = alternate(session.rounds, 2, |which| {
                let server = match which {
                    0 => Server::kvsev(&session.options.kvsev, Timing::Kvm, empty)?,
                    _ => Server::memcached(empty)?,
                };
                pipeline.run(server.address)
            })?;
            report(session, target, &rates);
        }
    }
    Ok(())
}

fn report(session: &mut Session, target: Target, rates: &[Samples]) {
    let [ours, theirs] = [0, 1].map(|it| figure(rates[it].median()));
    let detail = format!("{ours} a second; memcached {theirs}");
    session.report(target, rates[0].over(&rates[1]), detail);
}
