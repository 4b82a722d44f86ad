//! What an Auth VM checks before it obeys each request.

use ed25519_dalek::{Signer, SigningKey};
use snp_payload::SpPort;
use zerocopy::IntoBytes;

use super::checks::{Check, Checks, require};
use super::seal;
use super::state::{Phase, State};
use crate::keys::Purpose;
use crate::message::{
    Challenge, Confirmed, Declined, HandedOver, Handover, HandoverTerms, Holding, Inquire, Install,
    Refusal, Rules, Sealed, Sign, Signed, Start, Started, Succession,
};

/// The name to which a handover is sealed. An attested successor's is a key, so it has to stay.
fn addressee(checks: impl Checks, rules: Rules, name: &[u8; 32]) -> &[u8; 32] {
    match checks.makes(Check::SuccessorName) || rules.attest_successors != 0 {
        true => name,
        false => &[0; 32],
    }
}

impl State {
    fn require_phase(&self, phase: Phase) -> Result<(), Refusal> {
        require(self.phase != Phase::RETIRED, Refusal::Retired)?;
        require(self.phase == phase, Refusal::OutOfTurn)
    }

    pub(super) fn start(
        &mut self,
        checks: impl Checks,
        Start { terms, tag }: &Start,
    ) -> Result<Started, Refusal> {
        if self.phase == Phase::HOLDING && self.head == terms.head {
            return Ok(Started {});
        }
        self.require_phase(Phase::AWAITING_OWNER)?;
        let (origin, me) = (&terms.origin, &self.attested);
        let named = origin.host_data() == me.host_data && origin.store_id() == terms.head.store_id;
        checks.require(Check::Owner, named, Refusal::NotOwner)?;
        let session = me.exchange.session(&origin.owner, origin, &me.public);
        let expected = session.tag(Purpose::Start, &[terms.as_bytes()]);
        require(*tag == expected, Refusal::NotOwner)?;

        self.line.session = session;
        self.hold(terms.head, terms.rules);
        Ok(Started {})
    }

    pub(super) fn confirm(
        &self,
        checks: impl Checks,
        challenge: &Challenge,
    ) -> Result<Confirmed, Refusal> {
        self.require_phase(Phase::HOLDING)?;
        let (root, key) = self.root_and_key(checks)?;
        Ok(Confirmed {
            tag: key.tag(Purpose::Confirmation, &[&root, challenge]),
        })
    }

    pub(super) fn inquire(&self, Inquire {}: &Inquire) -> Result<Holding, Refusal> {
        self.require_phase(Phase::HOLDING)?;
        Ok(Holding { head: self.head })
    }

    pub(super) fn sign(&self, Sign { nonce, tag }: &Sign) -> Result<Signed, Refusal> {
        self.require_phase(Phase::HOLDING)?;
        let expected = self.epoch_key.tag(Purpose::SignRequest, &[nonce]);
        require(*tag == expected, Refusal::NotOwner)?;
        let key = SigningKey::from_bytes(&self.line.signing.0);
        Ok(Signed {
            signature: key.sign(&self.head.statement(nonce)).to_bytes(),
        })
    }

    /// Either answer to the owner's order is authenticated, and final.
    pub(super) fn hand_over(
        &mut self,
        checks: impl Checks,
        Handover { terms, tag }: &Handover,
    ) -> Result<Result<HandedOver, Declined>, Refusal> {
        self.require_phase(Phase::HOLDING)?;
        let order = terms.as_bytes();
        let expected = self.epoch_key.tag(Purpose::Handover, &[order]);
        require(*tag == expected, Refusal::NotOwner)?;

        Ok(match self.seal_to_successor(checks, terms) {
            Ok(sealed) => {
                let fields = [order, sealed.as_bytes()];
                let tag = self.epoch_key.tag(Purpose::HandedOver, &fields);
                let handed_over = HandedOver { sealed, tag };
                self.retire(handed_over.clone());
                Ok(handed_over)
            }
            Err(reason) => {
                let reason = reason as u8;
                let tag = self.epoch_key.tag(Purpose::Declined, &[order, &[reason]]);
                Err(Declined { reason, tag })
            }
        })
    }

    fn seal_to_successor(
        &self,
        checks: impl Checks,
        terms: &HandoverTerms,
    ) -> Result<Sealed, Refusal> {
        let successor = &terms.successor;
        let current = terms.old_root == self.head.root;
        checks.require(Check::OldRoot, current, Refusal::WrongRoot)?;
        let ours = successor.tag == self.derived.tag(Purpose::Offer, &[&successor.name]);
        checks.require(Check::SuccessorName, ours, Refusal::ForeignSuccessor)?;
        if self.rules.attest_successors != 0 {
            let expected = self.line.session.tag(Purpose::Voucher, &[&successor.name]);
            require(terms.voucher == expected, Refusal::UnattestedSuccessor)?;
        }
        // The old head must end with its memory key, or it could be replayed.
        let another = successor.name != self.name;
        checks.require(Check::OwnSuccessor, another, Refusal::OwnSuccessor)?;

        let head = self.head.renewed(terms.new_root);
        let succession = Succession {
            head: head.ok_or(Refusal::LastEpoch)?,
            predecessor: self.report_id,
            rules: self.rules,
        };
        let to = addressee(checks, self.rules, &successor.name);
        seal::seal(&self.derived, to, succession, &self.line).ok_or(Refusal::Malformed)
    }

    pub(super) fn install(
        &mut self,
        checks: impl Checks,
        Install { sealed, challenge }: &Install,
        port: &mut dyn SpPort,
    ) -> Result<Confirmed, Refusal> {
        let succession = &sealed.succession;
        if self.phase == Phase::HOLDING && self.head == succession.head {
            return self.confirm(checks, challenge);
        }
        self.require_phase(Phase::AWAITING_PREDECESSOR)?;
        let me = addressee(checks, succession.rules, &self.name);
        let line = seal::open(&self.derived, me, &self.attested.exchange, sealed)
            .ok_or(Refusal::NotSealedToMe)?;
        if succession.rules.prove_end != 0 && checks.makes(Check::PredecessorEnd) {
            self.report_id = self.sp.prove_gone(port, &succession.predecessor)?;
        }

        self.line = line;
        self.hold(succession.head, succession.rules);
        self.confirm(checks, challenge)
    }
}
