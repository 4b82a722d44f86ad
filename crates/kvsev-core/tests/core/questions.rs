//! Only a fresh answer about the believed head confirms it.

use auth_protocol::owner::Epoch;
use kvsev_core::Finding;
use kvsev_core::lease::Leases;
use kvsev_core::read::{Doubt, Keys, Question, Rules, Witnessing, Word};

use crate::support::{FRESH, Line, OTHER, at, question, root};

fn unconfirmed() -> Doubt {
    Doubt::Damaged(Finding::Confirmation.into())
}

#[test]
fn an_answer_to_another_question_confirms_nothing() {
    let (mut line, asked) = (Line::plain(), question(0));
    let other_own = Question {
        own: OTHER,
        ..question(0)
    };
    let other_reader = Question {
        readers: vec![OTHER],
        ..question(0)
    };
    for other in [other_own, other_reader] {
        let reply = line.reply(&other.challenge());
        assert_eq!(
            line.believed.hear(&asked, &reply, None, at(0)).unwrap_err(),
            unconfirmed()
        );
    }
}

#[test]
fn a_rolled_back_head_is_not_confirmed() {
    let mut line = Line::plain();
    let (old, earlier) = (line.believed.clone(), line.confirmed());
    line.commit(root(1), [0, 0]);
    let answer = line.ask(0).unwrap();
    assert_eq!(answer.confirmed.root(), root(1));
    assert_eq!(
        line.believed.confirmed_head(&answer.confirmed).as_ref(),
        Ok(line.believed.head())
    );
    assert!(line.believed.confirmed_head(&earlier).is_err());

    line.believed = old;
    assert_eq!(line.ask(0).unwrap_err(), unconfirmed());
    assert!(line.believed.answered(&FRESH, answer.echoes[0]).is_err());
}

#[test]
fn an_echo_serves_only_its_reader_and_gives_the_latest_root() {
    let mut line = Line::plain();
    let echo = line.ask(0).unwrap().echoes[0];
    let foreign = line.believed.answered(&OTHER, echo).unwrap_err();
    assert_eq!(foreign, Finding::WaitingRequest.into());
    for byte in [1, 2] {
        let confirmed = line.believed.answered(&FRESH, echo).unwrap().unwrap();
        assert_eq!(confirmed.root(), line.root());
        line.commit(root(byte), [0, 0]);
    }
    let next = Line::from(line.believed.rules().unwrap(), |head| {
        head.reopened().unwrap()
    });
    assert!(next.believed.answered(&FRESH, echo).unwrap().is_none());
}

#[test]
fn a_strict_witness_must_freshly_name_the_same_head() {
    let (mut line, asked) = (Line::new(Leases::Off, Witnessing::Strict), question(0));
    let (own, joint) = (*line.believed.head(), asked.challenge());
    let (reply, later) = (line.reply(&joint), own.reopened());
    let word = |head: Option<_>, echo| {
        Some(Word {
            record: head.zip(Some([0; 16])),
            echo,
        })
    };
    for (word, doubt) in [
        (word(Some(own), joint), None),
        (word(Some(own), OTHER), Some(Doubt::NotFresh)),
        (None, Some(Doubt::NotFresh)),
        (word(later, joint), Some(Doubt::Superseded(later))),
        (word(None, joint), Some(Doubt::Superseded(None))),
    ] {
        assert_eq!(line.believed.hear(&asked, &reply, word, at(0)).err(), doubt);
    }
}

#[test]
fn garbled_terms_serve_no_read_and_no_write() {
    let (leases, witnessing) = (Leases::Remote, Witnessing::Writes);
    let mut line = Line::new(leases, witnessing);
    for term in 0..5 {
        assert_eq!(line.believed.rules(), Some(Rules { leases, witnessing }));
        line.believed.danger_tenure()[term] ^= 1;
        assert_eq!(
            (line.believed.rules(), line.ask(0).unwrap_err()),
            (None, unconfirmed())
        );
        assert!(line.begin([line.root(), root(1)], 0).is_err());
        line.believed.danger_tenure()[term] ^= 1;
    }
}

#[test]
fn the_auth_vm_obeys_a_request_for_a_signature() {
    let mut line = Line::plain();
    assert!(Epoch::parse_signature(&line.vm.call(&line.believed.sign_request(&[0; 32]))).is_ok());
}

#[test]
fn waiting_keys_are_bound_to_their_copy_and_their_challenge() {
    struct Garbles(Vec<Vec<u8>>);
    impl Clone for Garbles {
        fn clone(&self) -> Self {
            Self(vec![b"other".into()])
        }
    }
    impl AsRef<[Vec<u8>]> for Garbles {
        fn as_ref(&self) -> &[Vec<u8>] {
            &self.0
        }
    }
    assert!(Keys::new(Garbles(vec![b"key".into()])).checked().is_err());

    let [one, two] = [[vec![1], vec![2]], [vec![1, 2], vec![]]].map(Keys::new);
    assert_eq!(one.checked(), Ok(&[vec![1], vec![2]]));
    assert_ne!(one.challenge(&FRESH), two.challenge(&FRESH));
    assert_ne!(one.challenge(&FRESH), one.challenge(&OTHER));
}
