//! Starts a line: launches its first Auth VM, attests it, and gives it its head.

use std::sync::Arc;

use auth_protocol::owner::{
    BadReply, Confirmation, EndOfPredecessor, Epoch, FirstEpoch, NewLine, OwnerKey,
};
use auth_protocol::{Challenge, Refusal};
use kvsev_core::commit::Swap;
use kvsev_core::lease::Leases;
use kvsev_core::read::{Arrival, Believed, Rules, Witnessing};
use kvsev_tree::Map;
use snp_attach::Attached;
use snp_mailbox::{Guest, Platform};

use super::retry::repeat;
use super::successors::Successors;
use super::terms::LineTerms;
use super::ties::Ties;
use super::trust::{Attested, spec_in_line, verify};
use crate::clock::Clock;
use crate::entropy;
use crate::error::{Cause, Error, StartError};
use crate::head::Head;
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
    pub(crate) clock_evidence: snp_attach::Clock,
    /// The best leases that the clock is good for, and those that new lines get.
    pub(crate) clock_worth: Leases,
    pub(crate) leases: Leases,
}

/// A line whose first report has been verified, and the keys for one of its heads.
pub(crate) struct Charter {
    pub(crate) terms: LineTerms,
    first: FirstEpoch,
    attested: Attested,
}

/// A line whose Auth VM has confirmed its head.
pub(crate) struct Line {
    pub(crate) epoch: Epoch,
    pub(crate) guest: Box<dyn Guest>,
    pub(crate) pool: Successors,
    pub(crate) attested: Attested,
    pub(crate) terms: LineTerms,
    /// Those that an earlier holder may have out.
    pub(crate) earlier_leases: Leases,
}

/// A line's fresh value, and a VM that is trusted to be its first and has no head yet.
type Launched = ([u8; 32], Box<dyn Guest>, Attested);

impl Founder {
    /// The line of a new, empty store in memory.
    pub(crate) fn first_line(&self) -> Result<Line, Error> {
        let head = self.head_after(None)?;
        let line = self.start(head, Ties::default(), |_| Ok(()))?;
        if let Some(witness) = &self.witness {
            let (mut turn, mark) = (witness.turn(), self.leases.stamp(entropy::fresh()?));
            turn.commit(&mut Swap::new(None, *head.as_ref(), mark))?;
            turn.arrived(head);
        }
        Ok(line)
    }

    /// The rules of a store's first line in this process.
    pub(crate) fn rules(&self, terms: &LineTerms) -> Rules {
        let witnessing = match &self.witness {
            None => Witnessing::None,
            Some(watch) if watch.is_strict() => Witnessing::Strict,
            Some(_) => Witnessing::Writes,
        };
        let leases = terms.leases().min(self.leases);
        Rules { leases, witnessing }
    }

    /// A line's head, once no lease of the `earlier` line or holder can run.
    pub(crate) fn show(
        &self,
        epoch: Epoch,
        rules: Rules,
        earlier: Leases,
    ) -> Result<Believed, Error> {
        let arrival = Arrival::first(epoch, rules, entropy::fresh()?, earlier, self.clock.now());
        self.clock.show(arrival).map_err(Error::Unavailable)
    }

    /// The first head of the line after `last`, or of a new, empty store.
    pub(crate) fn head_after(&self, last: Option<&Head>) -> Result<Head, StartError> {
        let Some(last) = last else {
            let store_id = self.owner.new_line([0; 32]).origin().store_id();
            let root = *Map::empty_root().as_bytes();
            return Ok(Head::from(auth_protocol::Head::first(store_id, root)));
        };
        let exhausted = StartError::Failed(Cause::Declined(Refusal::LastEpoch));
        last.as_ref().reopened().map(Head::from).ok_or(exhausted)
    }

    pub(super) fn launch_first(&self) -> Result<Launched, Error> {
        let fresh = self.leases.stamp(entropy::fresh()?);
        let line = self.owner.new_line(fresh);
        let host = starting(repeat(|| Ok(self.attached.host().info()?)))?;
        let spec = (self.attached)
            .best_spec(&host, auth_vm_kernel::IMAGE, line.origin().host_data())
            .with_parameters(line.first_parameters());
        let guest = starting(repeat(|| Ok(self.attached.host().launch(&spec)?)))?;
        let report = starting(NewLine::report_in(guest.greeting()).map_err(Cause::Reply))?;
        let attested = verify(&self.attached, &report, &host, line.origin(), &spec)?;
        // Another daemon may have taken the address.
        if self.leases != Leases::Off && self.attached.clock() != self.clock_evidence {
            return Err(StartError::Failed(Cause::ClockChanged).into());
        }
        Ok((fresh, guest, attested))
    }

    /// Starts a line at `head`. Its first Auth VM gets that head only after `record` has succeeded.
    pub(crate) fn start(
        &self,
        head: Head,
        ties: Ties,
        record: impl FnOnce(&LineTerms) -> Result<(), Error>,
    ) -> Result<Line, Error> {
        let (fresh, mut guest, attested) = self.launch_first()?;
        // AMD's firmware lets a host derive the line's key, so that key alone proves nothing there.
        let attests_each = self.attest_successors || attested.platform == Platform::Snp;
        let proves_end = attested.host.proves_decommission;
        let flags = [proves_end, attests_each, self.witness.is_some()];
        let terms = LineTerms::new(fresh, attested.evidence.report.clone(), flags, ties);
        let charter = self.charter(terms, head, attested);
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
        let spec = spec_in_line(&terms.report, line.origin());
        let attested = verify(&self.attached, &terms.report, &host, line.origin(), &spec)?;
        if self.needs_proof_of_end && !terms.proves_end() {
            return Err(StartError::NoDecommissionProof);
        }
        if self.attest_successors && !terms.attests_successors() {
            return Err(StartError::Failed(Cause::Reply(BadReply::Unattested)));
        }
        Ok(self.charter(terms.clone(), head, attested))
    }

    fn charter(&self, terms: LineTerms, head: Head, attested: Attested) -> Charter {
        let mut line = self.owner.new_line(terms.fresh);
        if terms.attests_successors() {
            line = line.attest_successors();
        }
        let end = match terms.proves_end() {
            true => EndOfPredecessor::Proved,
            false => EndOfPredecessor::HostsWord,
        };
        Charter {
            first: line.start(&terms.report, *head.as_ref(), end),
            terms,
            attested,
        }
    }

    /// Opens the line's pool. `guest` has confirmed the head, and is taken only if all goes well.
    pub(crate) fn open(
        &self,
        charter: Charter,
        guest: impl FnOnce() -> Box<dyn Guest>,
    ) -> Result<Line, StartError> {
        let (first, attested) = (charter.first, charter.attested);
        let spec = spec_in_line(&attested.evidence.report, &attested.evidence.origin)
            .with_parameters(first.successor_parameters);
        let pool = repeat(|| Ok(self.attached.host().pool(&spec)?))?;
        let attests_each = charter.terms.attests_successors();
        let attestation = attests_each.then(|| (attested.clone(), first.epoch.clone()));
        Ok(Line {
            pool: Successors { pool, attestation },
            epoch: first.epoch,
            guest: guest(),
            attested,
            terms: charter.terms,
            earlier_leases: Leases::Off,
        })
    }
}

impl Charter {
    /// Succeeds if `guest` holds the head now. Its answer is under a key that takes the owner's.
    pub(crate) fn confirm(
        &self,
        guest: &mut dyn Guest,
        challenge: &Challenge,
    ) -> Result<(), Cause> {
        self.check_answer(challenge, guest.call(&Confirmation::request(challenge))?)
    }

    pub(super) fn check_answer(&self, challenge: &Challenge, reply: &[u8]) -> Result<(), Cause> {
        let answer = Confirmation::parse(reply)?;
        let head = self.first.epoch.confirmed_head(challenge, &answer);
        Ok(head.map(drop).ok_or(BadReply::NotAuthentic)?)
    }
}

fn starting<T>(outcome: Result<T, Cause>) -> Result<T, StartError> {
    outcome.map_err(StartError::Failed)
}
