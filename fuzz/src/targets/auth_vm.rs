//! Both ends of the Auth VM's protocol. The owner makes authentic requests on terms that the fuzzer
//! chooses, and the fuzzer, as the host, alters them and their replies and picks who gets them.
//!
//! Through the mailbox, only the owner may change a VM, no altered reply may be believed, and no
//! line may fork.

use std::sync::LazyLock;

use auth_protocol::owner::{
    BadReply, Claim, Confirmation, EndOfPredecessor, Epoch, FirstEpoch, NewLine, OwnerKey,
    Progress, Renewal, Step, Successor,
};
use auth_protocol::{AuthVm, Challenge, Head};
use snp_mailbox::Shared;
use zerocopy::IntoBytes;

use super::Target;
use crate::{Input, guest};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (64 << 10, 8),
};

const MOST_STEPS: usize = 16;
const CHALLENGE: Challenge = [0xc4; 16];

const START: u8 = 0;
const CONFIRM: u8 = 1;
const SIGN: u8 = 2;
const ORDER: u8 = 3;
const RENEW: u8 = 4;
const INQUIRE: u8 = 5;
const RAW: u8 = 6;

/// A line's first VM and two successors, just booted.
struct Line {
    attested: bool,
    first: FirstEpoch,
    vms: [AuthVm; 3],
    greetings: [Vec<u8>; 3],
}

static LINES: LazyLock<[Line; 2]> = LazyLock::new(|| [false, true].map(Line::new));

impl Line {
    fn new(attested: bool) -> Self {
        let line = OwnerKey::from_seed(&[1; 32]).new_line([2; 32]);
        let line = if attested {
            line.attest_successors()
        } else {
            line
        };
        let (origin, mut vms) = (*line.origin(), [(); 3].map(|()| AuthVm::new()));
        let mut boot =
            |vm: usize, given: &[u8]| guest::boot(&mut vms[vm], origin.host_data(), given);
        let greeting = boot(0, &line.first_parameters());
        let (report, head) = (
            NewLine::report_in(&greeting).unwrap(),
            Head::first(origin.store_id(), [0; 32]),
        );
        let first = line.start(&report, head, EndOfPredecessor::HostsWord);
        let [second, third] = [1, 2].map(|vm| boot(vm, &first.successor_parameters));
        let greetings = [greeting, second, third];
        Self {
            attested,
            first,
            vms,
            greetings,
        }
    }

    fn order(&self, epoch: &Epoch, input: &mut Input<'_>) -> Result<Renewal, BadReply> {
        let greeting = &self.greetings[usize::from(input.byte()) % 3];
        let greeting = input.alter(greeting);
        let (old_root, new_root) = ([input.byte(); 32], [input.byte(); 32]);
        let successor = match self.attested {
            true => Successor::attested(epoch, &greeting, |_| Ok::<_, BadReply>(()))?,
            false => Successor::unattested(&greeting)?,
        };
        Renewal::to(successor, epoch, old_root, new_root)
    }
}

fn call(vm: &mut AuthVm, request: &[u8]) -> Vec<u8> {
    guest::call(vm, request, Shared::default())
}

fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let line = &LINES[usize::from(input.byte() % 2)];
    let (mut vms, mut epoch, mut renewal) = (line.vms.clone(), line.first.epoch.clone(), None);
    for _ in 0..MOST_STEPS {
        let Some(step) = input.step().map(|step| step % 7) else {
            break;
        };
        // The last bytes of a request to a successor are a challenge, which anyone may choose.
        let (request, free_len) = match (
            step,
            renewal.as_ref().map(|it: &Renewal| it.step(&CHALLENGE)),
        ) {
            (START, _) => (line.first.request.to_vec(), 0),
            (CONFIRM, _) => (Confirmation::request(&CHALLENGE).to_vec(), 0),
            (SIGN, _) => (epoch.sign_request(&[input.byte(); 32]).to_vec(), 0),
            (ORDER, _) => {
                renewal = line.order(&epoch, &mut input).ok();
                continue;
            }
            (RENEW, Some(Step::AskCurrent(request))) => (request.to_vec(), 0),
            (RENEW, Some(Step::AskSuccessor(request))) => (request.to_vec(), CHALLENGE.len()),
            (RAW, _) => (input.long().to_vec(), 0),
            _ => (Claim::request().to_vec(), 0),
        };

        let vm = &mut vms[usize::from(input.byte()) % 3];
        let (sent, before) = (input.alter(&request), vm.clone());
        let reply = call(vm, &sent);
        if vm.as_bytes() != before.as_bytes() {
            assert!(matches!(step, START | RENEW), "only the owner changes a VM");
            assert!(
                sent.len() == request.len() && sent.starts_with(&request[..sent.len() - free_len])
            );
            assert_eq!(call(vm, &sent), reply, "a repeat gets the same answer");
        }

        let received = input.alter(&reply);
        _ = (
            Claim::parse(&received),
            FirstEpoch::parse_reply(&received),
            Epoch::parse_signature(&received),
        );
        let answer = Confirmation::parse(&received).ok();
        if let Some(head) = answer.and_then(|answer| epoch.confirmed_head(&CHALLENGE, &answer)) {
            assert_eq!((received == reply, held_by(vm)), (true, Some(head)));
        }
        if let Some(Ok(progress)) = renewal.as_mut().map(|it| it.receive(&CHALLENGE, &received)) {
            assert_eq!(received, reply, "the owner believed an altered reply");
            match progress {
                Progress::Continue => renewal.as_mut().unwrap().current_retired(),
                Progress::Sealed(next) => {
                    assert_eq!(held_by(vm).as_ref(), Some(next.head()));
                    (epoch, renewal) = (next, None);
                }
                Progress::Declined(_) => renewal = None,
            }
        }
    }
    assert!(vms.iter_mut().filter_map(held_by).count() <= 1, "a fork");
}

fn held_by(vm: &mut AuthVm) -> Option<Head> {
    match Claim::parse(&call(vm, &Claim::request())) {
        Claim::Holds(head) => Some(head),
        _ => None,
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let renew = |from, to| [ORDER, to, 0, from, to, RENEW, from, 0, 0, RENEW, to, 0, 0];
    let reads = [
        CONFIRM, 1, 0, 0, SIGN, 9, 1, 0, 0, INQUIRE, 0, 0, 0, RAW, 1, 0, 0x16, 1, 0, 0,
    ];
    let script = |line| {
        [
            &[line, START, 0, 0, 0][..],
            &renew(0, 1),
            &reads,
            &renew(1, 2),
        ]
        .concat()
    };
    vec![script(0), script(1)]
}
