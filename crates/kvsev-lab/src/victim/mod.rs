//! The designs under attack: the real store, and weak ones that each lack a defence.

mod holders;
mod leasing;
mod line;
mod readers;
mod real;
mod register;
mod weak;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kvsev::{Builder, Policy, Store};
use kvsev_tree::Map;
use snp_abi::policy::GuestPolicy;
use soft_sp::SoftSp;

pub(crate) use self::leasing::Leasing;
pub(crate) use self::readers::{Viewer, Watcher, kept_value, value_in};
use self::real::RealStore;
pub(crate) use self::real::store_on;
pub(crate) use self::register::Register;
use self::weak::WeakStore;
use crate::host::LabHost;
use crate::machine::Program;

#[derive(Clone, Copy)]
pub(crate) enum Design {
    /// A map with its root beside it.
    RootInStore,
    /// A map whose root is in one VM for ever.
    OneAuthVm,
    /// The real Auth VMs, under a small store that has one flaw.
    Flawed(Flaw),
    /// The real store, where successors take the host's word for their predecessor's end.
    HostsWord,
    /// The real store, on an SP that can prove that end, but content with what the host offers.
    ProofIfOffered,
    /// The real store, which demands that proof.
    SpsProof,
    /// The same, except that it attests only the first Auth VM of a line.
    Unattested,
    /// The real store, which demands the proof, on firmware that lacks PAGE_SWAP_DISABLE.
    OlderFirmware,
    /// The real store, which demands the proof, and whose policy demands PAGE_SWAP_DISABLE.
    NoSwapping,
    /// The real store, which demands the proof, read by views and watches that believe its memory.
    LaxReaders,
    /// The real store, with the host's word and a witness.
    Witnessed,
    /// The real store, whose Auth VMs lie in its own process and are replayed with it.
    InProcess(Witnessing),
}

#[derive(Clone, Copy)]
pub(crate) enum Witnessing {
    None,
    /// Reads trust the witness's last word for longer than any script runs.
    Interval,
    Strict,
}

/// The defence that a small store lacks. It has the others that the attack on this one meets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// It counts its challenges, in memory.
    CountedChallenges,
    /// A write waits at a fixed address, and nothing binds it to its caller.
    BareQueue,
    /// A commit checks the old state, and then reads it again to make the new one.
    ReadsTwice,
    /// It believes any report.
    UncheckedReports,
    /// It believes any root that its Auth VM confirms, and takes the host's word for a VM's end.
    AnyConfirmedRoot,
}

/// A victim's error.
pub(crate) struct Objection(pub(crate) String);

impl<E: std::error::Error> From<E> for Objection {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl Objection {
    fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string())
    }
}

/// How much of a victim's memory is put back. Each includes the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    Pairs,
    /// The nodes, the header and the indexes.
    Tree,
    /// The root that reads are checked against, if the store holds it.
    Root,
    /// Its head, its keys, its counters, and its handle to its Auth VM.
    Everything,
}

/// What befalls a write before it is sealed.
pub(crate) enum Meddling<'a> {
    /// An attacker works on its bytes while it waits.
    Bytes(&'a mut dyn FnMut(&mut [u8])),
    /// A write of this value, which waited there earlier, takes its place.
    Replayed(&'a str),
    Dropped,
    /// The recorded tree is put back after the commit has checked the key's path.
    TreeReplayedMidway,
}

pub(crate) trait Victim {
    /// Success acknowledges the write.
    fn write(&mut self, key: &str, value: &str, by: Option<Meddling<'_>>) -> Result<(), Objection>;

    fn read(&mut self, key: &str) -> Result<Option<Vec<u8>>, Objection>;

    /// The store, unless it is one of the lab's small ones.
    fn real(&self) -> Option<&Store> {
        None
    }

    /// Lets an attacker at the map's bytes.
    fn expose_map(&mut self, attack: &mut dyn FnMut(&mut Map));

    /// An attacker records all of its memory, in place of any earlier recording.
    fn record(&mut self);

    fn replay(&mut self, depth: Depth);

    /// It has its recorded root or head again, with the keys and the handle. The map stays.
    fn revert_head(&mut self);
}

impl Design {
    pub(crate) fn host(self) -> LabHost {
        match self {
            Self::OneAuthVm => LabHost::new(Program::RootKeeper, true),
            Self::HostsWord | Self::Witnessed | Self::Flawed(Flaw::AnyConfirmedRoot) => {
                LabHost::new(Program::AuthVm, false)
            }
            // An SP in the process is replayed too, so its proof would be worth nothing.
            Self::InProcess(_) => {
                let host = LabHost::new(Program::AuthVm, false);
                host.machine().is_in_process = true;
                host
            }
            Self::OlderFirmware => {
                let host = LabHost::new(Program::AuthVm, true);
                host.machine().sp = SoftSp::builder().page_swap_disable(false).build();
                host
            }
            _ => LabHost::new(Program::AuthVm, true),
        }
    }

    /// The real store attests its successors here, as it always would on hardware, unless they are
    /// in its process.
    pub(crate) fn start(
        self,
        host: &LabHost,
        leasing: Leasing,
    ) -> Result<Box<dyn Victim>, Objection> {
        let real = |builder: Builder| {
            let store = builder.build().map(|store| leasing.weaken(store));
            store.map(|store| RealStore::new(store, host))
        };
        let attesting = leasing.store_on(host).attest_successors();
        Ok(match self {
            Self::RootInStore => Box::new(WeakStore::new(holders::Beside::new(), None)),
            Self::OneAuthVm => Box::new(WeakStore::new(holders::OneVm::start(host)?, None)),
            Self::Flawed(flaw) => {
                Box::new(WeakStore::new(line::Line::start(host, flaw)?, Some(flaw)))
            }
            Self::HostsWord | Self::ProofIfOffered => Box::new(real(attesting)?),
            Self::Witnessed => Box::new(real(attesting.witness(Arc::new(Register::default())))?),
            Self::InProcess(witnessing) => {
                let (builder, witness) = (leasing.store_on(host), Arc::new(Register::default()));
                Box::new(real(match witnessing {
                    Witnessing::None => builder,
                    Witnessing::Interval => {
                        (builder.witness(witness)).witness_interval(Duration::from_secs(3600))
                    }
                    Witnessing::Strict => builder.witness(witness),
                })?)
            }
            Self::Unattested => {
                Box::new(real(leasing.store_on(host).require_decommission_proof())?)
            }
            Self::NoSwapping => {
                let policy =
                    Policy::standard().require_guest_policy(GuestPolicy::PAGE_SWAP_DISABLE);
                Box::new(real(attesting.require_decommission_proof().policy(policy))?)
            }
            Self::SpsProof | Self::LaxReaders | Self::OlderFirmware => {
                Box::new(real(attesting.require_decommission_proof())?)
            }
        })
    }
}
