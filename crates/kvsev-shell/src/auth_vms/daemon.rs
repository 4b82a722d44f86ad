//! A durable store's daemon, before the store has taken it over.
//!
//! A takeover shuts out any process that still runs the store. So all that can refuse an opening
//! happens first, as a visitor.

use auth_protocol::owner::{BadReply, Claim, Confirmation};
use snp_attach::Attached;
use zeroize::Zeroizing;

use super::kept::{Guests, Kept};
use super::retry::repeat;
use super::start::{Charter, Founder};
use crate::entropy;
use crate::error::{Cause, Error, StartError};
use crate::head::Head;
use crate::owner_key::OwnerKey;

pub(crate) struct Daemon {
    visitor: snp_attach::Daemon,
    /// A durable store's VMs last in the daemon, under a name that only its owner can derive.
    token: Zeroizing<[u8; 32]>,
    /// The head of a handover that a crash has left half done.
    in_transit: Option<Head>,
    /// Whether a takeover follows, which finishes such a handover and then has its head proved.
    is_rehearsal: bool,
}

impl Daemon {
    pub(crate) fn new(visitor: &snp_attach::Daemon, owner: &OwnerKey) -> Self {
        Self {
            visitor: visitor.clone(),
            token: owner.derive("kvsev daemon token v1", &[]),
            in_transit: None,
            is_rehearsal: false,
        }
    }

    /// Shows that a line could start here, and returns what tells this daemon from others.
    pub(crate) fn rehearse(&mut self, founder: &Founder) -> Result<[u8; 32], Error> {
        self.is_rehearsal = true;
        let (_, _guest, first) = founder.launch_first()?;
        Ok(self.visitor.identity(&first.host, &first.evidence.report))
    }

    pub(crate) fn take_over(self, attached: &mut Attached) -> Result<Kept, StartError> {
        let taken = attached.take_over(*self.token).map_err(StartError::of)?;
        Ok(taken.map_or_else(Kept::default, |(host, guests)| Kept::new(host, guests)))
    }

    fn look(&self, request: &[u8]) -> Result<Vec<Vec<u8>>, StartError> {
        let remote = self.visitor.remote();
        Ok(repeat(|| Ok(remote.look(*self.token, request)?))?)
    }
}

impl Guests for Daemon {
    fn claimed_heads(&mut self) -> Result<Vec<Option<Head>>, Error> {
        let replies = self.look(&Claim::request())?;
        let claimed = |reply: &Vec<u8>| match Claim::parse(reply) {
            Claim::Holds(head) => Some(Head::from(head)),
            Claim::HandedOver(parting) => {
                Some(*self.in_transit.insert(Head::from(*parting.head())))
            }
            Claim::Nothing => None,
        };
        Ok(replies.iter().map(claimed).collect())
    }

    fn prove(&mut self, _: usize, head: Head, charter: &Charter) -> Result<(), StartError> {
        if self.is_rehearsal && self.in_transit == Some(head) {
            return Ok(());
        }
        let challenge = entropy::fresh().map_err(|_| Cause::NoEntropy)?;
        let replies = self.look(&Confirmation::request(&challenge))?;
        let is_confirmed = |reply: &Vec<u8>| charter.check_answer(&challenge, reply).is_ok();
        let proof = replies.into_iter().find(is_confirmed);
        Ok(proof
            .map(drop)
            .ok_or(Cause::Reply(BadReply::NotAuthentic))?)
    }
}
