//! Proofs cannot be bent.

use std::ops::Bound::{Included, Unbounded};

use kvsev_tree::{MAX_RANGE_PROOF, Proof, ProofError, ProveRangeError};

use crate::bends::{Forge, mismatches, mutations, sample, sample_questions};
use crate::question::{About, Question};
use crate::support::*;

#[test]
fn a_truncated_extended_altered_or_reindexed_proof_is_refused() {
    let subject = sample();
    for about in sample_questions() {
        let honest = Question::honest(&subject, about);
        honest.answer().unwrap();
        for bent in mutations(&honest) {
            assert!(bent.answer().is_err(), "{bent}");
        }
    }
}

#[test]
fn each_question_accepts_its_own_proof_and_no_other() {
    let subject = sample();
    let mut accepted = 0;
    for question in mismatches(&subject) {
        let honest = Question::honest(&subject, question.about.clone());
        assert_eq!(
            question.answer().is_ok(),
            question.proof == honest.proof,
            "{question}"
        );
        accepted += usize::from(question.proof == honest.proof);
    }
    assert!(accepted > 20);
}

#[test]
fn the_forge_makes_the_maps_own_proofs_when_it_is_honest() {
    let (forge, subject) = (Forge::new(), Forge::subject());
    assert_eq!(forge.root(), subject.root);
    let c_to_f = About::Range((Included("c".into()), Included("f".into())));
    for forged in [
        forge.ask(&About::Key("c".into()), 1, &[2], 0),
        forge.ask(&About::Key("h".into()), 2, &[6, 8], 0),
        forge.ask(&c_to_f, 3, &[1, 2, 3, 4, 5, 6], 4),
    ] {
        assert_eq!(
            forged.proof,
            Question::honest(&subject, forged.about.clone()).proof
        );
    }
}

#[test]
fn lies_told_with_true_leaves_are_refused() {
    for (lie, question) in Forge::new().lies() {
        assert!(question.answer().is_err(), "{lie}");
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let mut subject = sample();
    let (old_root, proof) = (
        subject.root,
        Question::honest(&subject, About::Key("a".into())).proof,
    );
    subject.commit([put("q", "changed")]);

    let decoded = Proof::decode(&proof).unwrap();
    assert_eq!(
        decoded.verify(&subject.root, b"a"),
        Err(ProofError::WrongRoot)
    );
    assert_eq!(
        decoded.verify(&old_root, b"b"),
        Err(ProofError::WrongQuestion)
    );
    assert_eq!(
        Proof::decode(&[&[2], &proof[1..]].concat()),
        Err(ProofError::UnknownVersion(2))
    );
    assert!(matches!(
        Proof::decode(&proof[..proof.len() - 32]),
        Err(ProofError::Malformed(_))
    ));
}

#[test]
fn only_a_live_leaf_decodes_as_a_row() {
    let mut proof = Question::honest(&sample(), About::Key("a".into())).proof;
    for domain in 0..=4 {
        proof[18] = domain;
        assert_eq!(Proof::decode(&proof).is_ok(), domain == 0);
    }
}

#[test]
fn a_proof_carries_no_long_value_of_a_neighbour() {
    let subject = Subject::with([put("a", vec![1; 100_000]), put("c", vec![2; 100_000])]);
    let between = (Included("b".into()), Included("bb".into()));
    for about in [About::Key("b".into()), About::Range(between)] {
        let question = Question::honest(&subject, about);
        assert_eq!(question.answer(), Ok(vec![]));
        assert!(question.proof.len() < 200);
    }
}

#[test]
fn a_range_proof_stops_at_its_limit_of_pairs() {
    let last = u32::try_from(MAX_RANGE_PROOF.pairs).unwrap();
    let subject = Subject::with((0..=last).map(|number| put(number.to_be_bytes(), "")));
    assert_eq!(
        subject.map.prove_range(Unbounded, Unbounded).unwrap_err(),
        ProveRangeError::TooLarge
    );
    assert!(subject.prove_range(&(Unbounded, Included((last - 1).to_be_bytes().into()))));
}

#[test]
fn a_range_proof_stops_at_its_limit_of_bytes() {
    let subject = Subject::with([put("a", ""), put("b", vec![0; MAX_RANGE_PROOF.bytes - 1])]);
    assert_eq!(
        subject.map.prove_range(Unbounded, Unbounded).unwrap_err(),
        ProveRangeError::TooLarge
    );
}
