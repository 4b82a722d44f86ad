//! Starts a line: launches its first Auth VM, attests it, and gives it its head.

use std::sync::Arc;

use auth_protocol::Refusal;
use auth_protocol::owner::{
    BadReply, Confirmation, EndOfPredecessor, Epoch, FirstEpoch, NewLine, OwnerKey,
};
use kvsev_core::commit::Swap;
use kvsev_core::lease::Leases;
use kvsev_core::read::{Arrival, Believed, Rules, Witnessing};
use kvsev_merkle::Map;
use snp_abi::report::Report;
use snp_attach::Attached;
use snp_mailbox::{Guest, HostInfo, LaunchSpec, Platform};

use super::retry::repeat;
use super::successors::{Attestation, Successors};
use super::terms::LineTerms;
use super::ties::Ties;
use super::trust::verify;
use crate::clock::Clock;
use crate::entropy;
use crate::error::{Cause, Error, StartError};
use crate::head::Head;
use crate::lineage::Lineage;
use crate::witness::Watch;

/// What it takes to start a line.
pub(crate) struct Founder {
    pub(crate) owner: OwnerKey,
    pub(crate) attached: Attached,
    pub(crate) needs_proof_of_end: bool,
    /// Whether to attest successors under a software Secure Processor too.
    pub(crate) attest_successors: bool,
    pub(crate) witness: Option<Arc<Watch>>,
    pub(crate) clock: Clock,
    /// The best leases that the clock is good for, and those that new lines get.
    pub(crate) clock_worth: Leases,
    pub(crate) leases: Leases,
}

/// A line whose first report has been verified, and the keys for one of its heads.
pub(crate) struct Charter {
    pub(crate) terms: LineTerms,
    first: FirstEpoch,
    host: HostInfo,
    platform: Platform,
    lineage: Lineage,
}

/// A line whose Auth VM has confirmed its head.
pub(crate) struct Line {
    pub(crate) epoch: Epoch,
    pub(crate) guest: Box<dyn Guest>,
    pub(crate) pool: Successors,
    pub(crate) platform: Platform,
    pub(crate) lineage: Lineage,
    pub(crate) terms: LineTerms,
    /// Those that an earlier holder may have out.
    pub(crate) earlier_leases: Leases,
}

/// A VM that is trusted to be a line's first, and has no head yet.
pub(super) struct Launched {
    fresh: [u8; 32],
    guest: Box<dyn Guest>,
    pub(super) host: HostInfo,
    pub(super) report: Report,
    verified: (Platform, Lineage),
}

impl Founder {
    /// The line of a new, empty store in memory.
    pub(crate) fn first_line(&self) -> Result<Line, Error> {
        let head = self.head_after(None)?;
        let line = self.start(head, Ties::default(), |_| Ok(()))?;
        if let Some(witness) = &self.witness {
            let mut turn = witness.turn();
            turn.commit(&mut Swap::new(
                None,
                head.0,
                self.leases.stamp(entropy::fresh()?),
            ))?;
            turn.arrived(head);
        }
        Ok(line)
    }

    /// A line's head, once no lease of the `earlier` line or holder can run.
    pub(crate) fn show(
        &self,
        epoch: Epoch,
        terms: &LineTerms,
        earlier: Leases,
    ) -> Result<Believed, Error> {
        let witnessing = match &self.witness {
            None => Witnessing::None,
            Some(watch) if watch.is_strict() => Witnessing::Strict,
            Some(_) => Witnessing::Writes,
        };
        let rules = Rules {
            leases: terms.leases().min(self.leases),
            witnessing,
        };
        let arrival = Arrival::first(epoch, rules, entropy::fresh()?, earlier, self.clock.now());
        self.clock.show(arrival).map_err(Error::Unavailable)
    }

    /// The first head of the line after `last`, or of a new, empty store.
    pub(crate) fn head_after(&self, last: Option<&Head>) -> Result<Head, StartError> {
        let Some(last) = last else {
            let store_id = self.owner.new_line([0; 32]).origin().store_id();
            let root = *Map::empty_root().as_bytes();
            return Ok(Head(auth_protocol::Head::first(store_id, root)));
        };
        let exhausted = StartError::Failed(Cause::Declined(Refusal::LastEpoch));
        last.0.reopened().map(Head).ok_or(exhausted)
    }

    pub(super) fn launch_first(&self) -> Result<Launched, Error> {
        let fresh = self.leases.stamp(entropy::fresh()?);
        let line = self.owner.new_line(fresh);
        let spec = self.spec(line.origin().host_data(), &line.first_parameters());
        let host = starting(repeat(|| Ok(self.attached.host().info()?)))?;
        let guest = starting(repeat(|| Ok(self.attached.host().launch(&spec)?)))?;
        let report = starting(NewLine::report_in(guest.greeting()).map_err(Cause::Reply))?;
        let verified = verify(&self.attached, &report, &host, line.origin())?;
        Ok(Launched {
            fresh,
            guest,
            host,
            report,
            verified,
        })
    }

    /// Starts a line at `head`. Its first Auth VM gets that head only after `record` has succeeded.
    pub(crate) fn start(
        &self,
        head: Head,
        ties: Ties,
        record: impl FnOnce(&LineTerms) -> Result<(), Error>,
    ) -> Result<Line, Error> {
        let Launched {
            fresh,
            mut guest,
            host,
            report,
            verified,
        } = self.launch_first()?;
        // AMD's firmware lets a host derive the line's key, so that key alone proves nothing there.
        let attested = self.attest_successors || verified.0 == Platform::Snp;
        let (proves_end, witnessed) = (host.proves_decommission, self.witness.is_some());
        let terms = LineTerms::new(fresh, report, proves_end, attested, witnessed, ties);
        let charter = self.charter(terms, head, host, verified);
        record(&charter.terms)?;

        let (request, challenge) = (&charter.first.request, entropy::fresh()?);
        starting(repeat(|| {
            FirstEpoch::parse_reply(guest.call(request)?)?;
            charter.confirm(guest.as_mut(), &challenge)
        }))?;
        Ok(self.open(charter, || guest)?)
    }

    /// The keys for `head` in a line that an earlier process started, if it is still to be trusted.
    pub(crate) fn recall(&self, terms: &LineTerms, head: Head) -> Result<Charter, StartError> {
        let host = repeat(|| Ok(self.attached.host().info()?))?;
        let line = self.owner.new_line(terms.fresh);
        let verified = verify(&self.attached, &terms.report, &host, line.origin())?;
        if self.needs_proof_of_end && !terms.proves_end() {
            return Err(StartError::NoDecommissionProof);
        }
        if self.attest_successors && !terms.attests_successors() {
            return Err(StartError::Failed(Cause::Reply(BadReply::Unattested)));
        }
        Ok(self.charter(terms.clone(), head, host, verified))
    }

    fn charter(
        &self,
        terms: LineTerms,
        head: Head,
        host: HostInfo,
        (platform, lineage): (Platform, Lineage),
    ) -> Charter {
        let mut line = self.owner.new_line(terms.fresh);
        if terms.attests_successors() {
            line = line.attest_successors();
        }
        let end = match terms.proves_end() {
            true => EndOfPredecessor::Proved,
            false => EndOfPredecessor::HostsWord,
        };
        Charter {
            first: line.start(&terms.report, head.0, end),
            terms,
            host,
            platform,
            lineage,
        }
    }

    /// Opens the line's pool. `guest` has confirmed the head, and is taken only if all goes well.
    pub(crate) fn open(
        &self,
        charter: Charter,
        guest: impl FnOnce() -> Box<dyn Guest>,
    ) -> Result<Line, StartError> {
        let (first, origin) = (charter.first, charter.lineage.evidence.origin);
        let spec = self.spec(origin.host_data(), &first.successor_parameters);
        let pool = repeat(|| Ok(self.attached.host().pool(&spec)?))?;
        let attestation = charter.terms.attests_successors().then(|| Attestation {
            origin,
            host: charter.host,
            line: first.epoch.clone(),
        });
        Ok(Line {
            pool: Successors { pool, attestation },
            epoch: first.epoch,
            guest: guest(),
            platform: charter.platform,
            lineage: charter.lineage,
            terms: charter.terms,
            earlier_leases: Leases::Off,
        })
    }

    fn spec(&self, host_data: [u8; 32], parameters: &[u8]) -> LaunchSpec {
        (self.attached.spec(auth_vm_kernel::IMAGE, host_data)).with_parameters(parameters)
    }
}

impl Charter {
    /// Succeeds if `guest` holds the head now. Its answer is under a key that takes the owner's.
    pub(crate) fn confirm(
        &self,
        guest: &mut dyn Guest,
        challenge: &auth_protocol::Challenge,
    ) -> Result<(), Cause> {
        self.check_answer(challenge, guest.call(&Confirmation::request(challenge))?)
    }

    pub(super) fn check_answer(
        &self,
        challenge: &auth_protocol::Challenge,
        reply: &[u8],
    ) -> Result<(), Cause> {
        let answer = Confirmation::parse(reply)?;
        let head = self.first.epoch.confirmed_head(challenge, &answer);
        Ok(head.map(drop).ok_or(BadReply::NotAuthentic)?)
    }
}

fn starting<T>(outcome: Result<T, Cause>) -> Result<T, StartError> {
    outcome.map_err(StartError::Failed)
}
