//! From launch to greeting.

use ed25519_dalek::SigningKey;
use snp_abi::{report::Report, secrets::SecretsPage};
use snp_payload::{Launch, SpPort};
use zeroize::Zeroize;

use super::Reply;
use super::checks::{Check, Checks};
use super::sp::SpChannel;
use super::state::{AttestedKeys, Phase, State};
use crate::head::ReportKeys;
use crate::keys::{Key, Purpose};
use crate::message::{Attested, AttestedOffer, Message, Offer, Refusal};
use crate::parameters::Role;

pub(super) fn boot(
    checks: impl Checks,
    launch: Launch<'_>,
    port: &mut dyn SpPort,
    greeting: &mut Reply,
) -> Result<(State, usize), Refusal> {
    let secrets: &SecretsPage = zerocopy::transmute_ref!(&*launch.secrets);
    // The VM's own keys come from the very key that seals its requests. If they came from a random
    // generator, or from another part of the page, rewinding or garbling could change a request
    // and leave its key and nonce the same.
    let vmpck = Key(secrets.vmpck[0]);
    let seed = match checks.makes(Check::FixedRequests) {
        true => vmpck.clone(),
        false => Key(secrets.vmpck[1]),
    };
    launch.secrets.zeroize();
    let (role, intact) = Role::decode(launch.parameters).ok_or(Refusal::BadParameters)?;
    checks.require(Check::FixedRequests, intact, Refusal::BadParameters)?;

    let mut state = State::blank();
    state.name = seed.tag(Purpose::VmName, &[]).0;
    state.sp = SpChannel::new(vmpck);
    let len = match role {
        Role::First => {
            let report = attest(&mut state, &seed, port)?;
            state.line.signing = seed.derive(Purpose::SigningKey, &[]);
            state.derived = state.sp.derived_key(port, report.committed_tcb)?;
            state.phase = Phase::AWAITING_OWNER;
            Attested { report }.write(greeting)
        }
        Role::Successor { tcb, attested } => {
            let report = attested
                .then(|| attest(&mut state, &seed, port))
                .transpose()?;
            state.derived = state.sp.derived_key(port, tcb)?;
            state.phase = Phase::AWAITING_PREDECESSOR;
            let name = state.name;
            let tag = state.derived.tag(Purpose::Offer, &[&name]);
            match report {
                Some(report) => AttestedOffer { report, tag }.write(greeting),
                None => Offer { name, tag }.write(greeting),
            }
        }
    };
    Ok((state, len))
}

/// Asks for the VM's one report, and names the VM after the X25519 key in it.
///
/// A successor never signs with the other key in its report, since it is given the line's.
fn attest(state: &mut State, seed: &Key, port: &mut dyn SpPort) -> Result<Report, Refusal> {
    let exchange = seed.derive(Purpose::VmExchangeKey, &[]);
    let signing = SigningKey::from_bytes(&seed.derive(Purpose::SigningKey, &[]).0);
    let public = ReportKeys {
        exchange: exchange.exchange_public(),
        signing: signing.verifying_key().to_bytes(),
    };
    let report = state.sp.report(port, zerocopy::transmute!(public))?;
    state.name = public.exchange;
    state.report_id = report.report_id;
    state.attested = AttestedKeys {
        exchange,
        public,
        host_data: report.host_data,
    };
    Ok(report)
}
