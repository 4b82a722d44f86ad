//! Every byte of every message altered, and bytes that were never a message.

use auth_protocol::owner::{
    Confirmation, Epoch, FirstEpoch, NewLine, Progress, Renewal, Successor,
};
use auth_protocol::{AuthVm, Refusal, ReportKeys};
use ed25519_dalek::{Signature, VerifyingKey};
use rand::{Rng, RngExt, SeedableRng, rngs::StdRng};
use zerocopy::IntoBytes;

use crate::support::*;

/// The message with each byte flipped, cut short at each byte, and one byte longer.
fn altered(message: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let flipped = (0..message.len()).map(|at| {
        let mut copy = message.to_vec();
        copy[at] ^= 1 << (at % 8);
        copy
    });
    let cut = (0..message.len()).map(|len| message[..len].to_vec());
    flipped.chain(cut).chain([[message, &[0]].concat()])
}

#[track_caller]
fn refuses(vm: &mut Vm, requests: impl Iterator<Item = Vec<u8>>) {
    let before = vm.memory.clone();
    for request in requests {
        assert!(refusal(&vm.call(&request)).is_some(), "{request:02x?}");
        assert!(vm.memory.as_bytes() == before.as_bytes());
    }
}

#[test]
fn an_altered_request_is_refused_and_changes_nothing() {
    for mode in [Mode::HOSTS_WORD, Mode::PROVED.attested()] {
        let mut line = Line::unstarted(mode, &[]);
        refuses(&mut line.vm, altered(&line.start));
        line.vm.call(&line.start);
        refuses(&mut line.vm, altered(&line.epoch.sign_request(&[7; 32])));

        let mut successor = line.successor();
        let order = request_of(&line.renewal(&successor.greeting, NEXT_ROOT));
        refuses(&mut line.vm, altered(&order));

        let mut renewal = line.hand_over(&successor, NEXT_ROOT);
        line.vm.end();
        let install = request_of(&renewal);
        let handover = &install[..install.len() - CHALLENGE.len()];
        let (other_challenges, others): (Vec<_>, _) = altered(&install)
            .partition(|copy| copy.len() == install.len() && copy.starts_with(handover));
        refuses(&mut successor, others.into_iter());
        // Anyone may choose a challenge, but the answer is then no use to the store.
        for request in other_challenges {
            assert!(
                renewal
                    .receive(&CHALLENGE, &successor.call(&request))
                    .is_err()
            );
        }
        sealed(ask(&mut renewal, &mut successor));
    }
}

#[test]
fn an_altered_confirmation_confirms_nothing() {
    let mut line = Line::new(Mode::PROVED);
    let request = Confirmation::request(&CHALLENGE);
    let reply = line.vm.call(&request);
    let confirms = |reply: &[u8]| {
        Confirmation::parse(reply)
            .is_ok_and(|answer| line.epoch.confirms_root(&FIRST_ROOT, &CHALLENGE, &answer))
    };
    assert!(confirms(&reply));
    assert!(!altered(&reply).any(|reply| confirms(&reply)));
    assert!(!altered(&request).any(|request| confirms(&line.vm.call(&request))));
}

#[test]
fn an_altered_signature_does_not_verify() {
    let mut line = Line::new(Mode::PROVED);
    let keys = ReportKeys::from(line.vm.report().report_data);
    let key = VerifyingKey::from_bytes(&keys.signing).unwrap();
    let reply = line.vm.call(&line.epoch.sign_request(&[7; 32]));
    let statement = line.epoch.head().statement(&[7; 32]);
    let verifies = |reply: &[u8]| {
        Epoch::parse_signature(reply).is_ok_and(|bytes| {
            key.verify_strict(&statement, &Signature::from_bytes(&bytes))
                .is_ok()
        })
    };
    assert!(verifies(&reply));
    assert!(!altered(&reply).any(|reply| verifies(&reply)));
}

#[test]
fn an_altered_reply_leaves_a_renewal_where_it_was() {
    fn step(renewal: &mut Renewal, vm: &mut Vm) -> Progress {
        let request = request_of(renewal);
        let reply = vm.call(&request);
        for reply in altered(&reply) {
            assert!(renewal.receive(&CHALLENGE, &reply).is_err(), "{reply:02x?}");
            assert_eq!(request_of(renewal), request);
        }
        renewal.receive(&CHALLENGE, &reply).unwrap()
    }

    let mut line = Line::new(Mode::HOSTS_WORD);
    let mut successor = line.successor();
    let mut wrong = Renewal::new(&line.epoch, [9; 32], NEXT_ROOT, &successor.greeting).unwrap();
    assert_eq!(
        step(&mut wrong, &mut line.vm),
        Progress::Declined(Refusal::WrongRoot)
    );

    let mut renewal = line.renewal(&successor.greeting, NEXT_ROOT);
    let declined_another = line.vm.call(&request_of(&wrong));
    assert!(renewal.receive(&CHALLENGE, &declined_another).is_err());
    assert_eq!(step(&mut renewal, &mut line.vm), Progress::Continue);
    renewal.current_retired();
    sealed(Ok(step(&mut renewal, &mut successor)));
}

#[test]
fn an_altered_offer_gets_no_handover() {
    for mode in [Mode::PROVED, Mode::PROVED.attested()] {
        let mut line = Line::new(mode);
        let greeting = line.successor().greeting;
        for copy in altered(&greeting) {
            // A verifier refuses any report but the one that was signed.
            let successor = match mode.attested {
                true => Successor::attested(&line.epoch, &copy, |report| {
                    let signed = greeting[1..].starts_with(report.as_bytes());
                    signed
                        .then_some(())
                        .ok_or(auth_protocol::owner::BadReply::Unattested)
                }),
                false => Successor::unattested(&copy),
            };
            if let Ok(successor) = successor {
                let mut renewal =
                    Renewal::to(successor, &line.epoch, FIRST_ROOT, NEXT_ROOT).unwrap();
                assert_eq!(
                    ask(&mut renewal, &mut line.vm),
                    Ok(Progress::Declined(Refusal::ForeignSuccessor))
                );
            }
        }
        line.renew(NEXT_ROOT);
    }
}

#[test]
fn an_altered_answer_of_the_secure_processor_stops_the_boot() {
    let line = Line::new(Mode::PROVED);
    let mut vm = line.successor();
    let len = vm.port.exchanges[0].1.as_ref().unwrap().len();
    for at in 0..len {
        vm.port.edit_response = Box::new(move |response| response[at] ^= 1);
        let greeting = vm.boot_from(vm.secrets, vm.parameters);
        // The firmware neither uses nor authenticates these bytes of the header.
        if (0x10..0x20).contains(&at) || (0x28..0x30).contains(&at) {
            assert_eq!(greeting, vm.greeting);
        } else {
            assert_eq!(refusal(&greeting), Some(Refusal::NoSecureProcessor), "{at}");
            assert!(vm.memory.as_bytes() == AuthVm::new().as_bytes());
        }
    }
}

#[test]
fn arbitrary_bytes_are_refused_by_both_ends() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut line = Line::unstarted(Mode::PROVED.attested(), &[]);
    let mut successor = line.successor();
    let mut memories = vec![
        AuthVm::new(),
        line.vm.memory.clone(),
        successor.memory.clone(),
    ];
    line.vm.call(&line.start);
    memories.push(line.vm.memory.clone());
    let ordering = line.renewal(&successor.greeting, NEXT_ROOT);
    let installing = line.hand_over(&successor, NEXT_ROOT);
    memories.push(line.vm.memory.clone());

    // Random bytes of a real kind and length get past the parser.
    let shapes = [
        line.start.to_vec(),
        line.epoch.sign_request(&[7; 32]).to_vec(),
        Confirmation::request(&CHALLENGE).to_vec(),
        request_of(&ordering).to_vec(),
        request_of(&installing).to_vec(),
        line.vm.call(&request_of(&ordering)),
        line.vm.greeting.clone(),
        successor.greeting.clone(),
    ];
    for round in 0..4000 {
        let mut bytes = shapes[rng.random_range(..shapes.len())].clone();
        rng.fill_bytes(&mut bytes[1..]);
        if round % 4 == 0 {
            bytes.resize(rng.random_range(..=snp_payload::MAX_MESSAGE), 0);
            rng.fill_bytes(&mut bytes);
        }

        successor.memory = memories[rng.random_range(..memories.len())].clone();
        if round % 5 == 0 {
            rng.fill_bytes(successor.memory.as_mut_bytes());
        }
        let before = successor.memory.clone();
        successor.call(&bytes);
        assert!(successor.memory.as_bytes() == before.as_bytes());

        assert!(ordering.clone().receive(&CHALLENGE, &bytes).is_err());
        assert!(installing.clone().receive(&CHALLENGE, &bytes).is_err());
        // These only parse. Whatever they return is checked later.
        let _ = (NewLine::report_in(&bytes), FirstEpoch::parse_reply(&bytes));
        let _ = (Epoch::parse_signature(&bytes), line.accept(&bytes));
    }
}
