//! A guest's messages to the software SP. The target seals the fuzzer's payloads.
//!
//! The SP may answer only an authentic message that comes in turn.

use snp_abi::PAGE_SIZE;
use snp_abi::message::{self, MessageType::*};
use snp_abi::secrets::SecretsPage;

use super::Target;
use crate::{Input, Seed, guest};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (64 << 10, 4),
};

const MOST_STEPS: usize = 6;

fn check(bytes: &[u8]) {
    let (mut input, (context, secrets)) = (Input(bytes), guest::launch([0; 32]));
    let secrets: &SecretsPage = zerocopy::transmute_ref!(&secrets);
    let mut counts = [0; 4];
    for _ in 0..MOST_STEPS {
        let Some(step) = input.step() else { break };
        let (kind, answer) = match step % 4 {
            0 => (KeyRequest, KeyResponse),
            1 => (ReportRequest, ReportResponse),
            2 => (DecommissionRequest, DecommissionResponse),
            _ => (KeyResponse, KeyResponse),
        };
        let (id, is_in_turn) = (step / 4 % 4, step < 0xf0);
        let (key, count) = (
            &secrets.vmpck[usize::from(id)],
            &mut counts[usize::from(id)],
        );
        let sequence = if is_in_turn { *count + 1 } else { *count + 3 };

        let (mut page, payload) = ([0; PAGE_SIZE], input.long());
        let Ok(len) = message::seal(key, id, sequence, kind, payload, &mut page) else {
            continue;
        };
        let (request, mut response) = (input.alter(&page[..len]), [0; PAGE_SIZE]);
        let opened = message::open(key, id, sequence, kind, &mut request.clone()).map(Vec::from);
        assert!(
            opened
                .as_ref()
                .map_or(request != page[..len], |it| it == payload)
        );
        if context.guest_request(&request, &mut response).is_ok() {
            assert!(opened.is_ok() && is_in_turn && kind != answer);
            *count += 2;
            message::open(key, id, *count, answer, &mut response).unwrap();
            assert!(
                context.guest_request(&request, &mut response).is_err(),
                "a replay"
            );
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let step = |step, len| Seed::of(&[step]).long(&vec![0; len]).bytes(&[0]).0;
    let steps = [step(0, 32), step(1, 96), step(2, 16), step(4, 32)];
    [&steps[..], &[steps.concat()]].concat()
}
