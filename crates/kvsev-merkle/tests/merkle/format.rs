//! The format is what its page says, and stays so.

use std::io::Write;
use std::process::{Command, Stdio};

use kvsev_tree::Map;

use crate::bends::{Forge, mismatches, mutations, sample, sample_questions};
use crate::question::{About, Question};
use crate::support::*;

#[test]
fn version_1_roots_and_proofs_are_unchanged() {
    let subject = sample();
    assert_eq!(
        Map::empty_root().to_string(),
        include_str!("../fixtures/v1/empty.root").trim()
    );
    assert_eq!(
        subject.root.to_string(),
        include_str!("../fixtures/v1/sample.root").trim()
    );

    let questions: Vec<_> = sample_questions()
        .into_iter()
        .map(|about| Question::honest(&subject, about))
        .collect();
    let lines = |text: &'static str| text.lines().collect::<Vec<_>>();
    let asked: Vec<_> = questions.iter().map(Question::to_string).collect();
    let verdicts: Vec<_> = questions.iter().map(Question::verdict).collect();
    assert_eq!(
        asked,
        lines(include_str!("../fixtures/v1/sample.questions"))
    );
    assert_eq!(
        verdicts,
        lines(include_str!("../fixtures/v1/sample.verdicts"))
    );
}

#[test]
#[ignore = "needs python3"]
fn the_python_checker_gives_the_same_verdicts() {
    let subject = sample();
    let mut questions = mismatches(&subject);
    questions.extend(Forge::new().lies().into_values());
    for about in sample_questions() {
        let honest = Question::honest(&subject, about);
        questions.extend(mutations(&honest));
        questions.push(honest);
    }
    for seed in 0..20 {
        let (rng, mut subject) = (&mut rng(seed), Subject::new());
        for _ in 0..6 {
            questions.push(Question::honest(&subject, About::Key(random_key(rng, 3))));
            questions.push(Question::honest(
                &subject,
                About::Range(random_range(rng, 3)),
            ));
            subject.commit(random_batch(rng, 100, 3));
        }
    }

    let mut python = Command::new("python3")
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/python/check_proof.py"
        ))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("python3 does not start");
    let input: String = questions
        .iter()
        .map(|question| format!("{question}\n"))
        .collect();
    let mut stdin = python.stdin.take().unwrap();
    let feeder = std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success());
    feeder.join().unwrap().unwrap();

    let verdicts = String::from_utf8(output.stdout).unwrap();
    assert_eq!(verdicts.lines().count(), questions.len());
    for (question, verdict) in questions.iter().zip(verdicts.lines()) {
        assert_eq!(question.verdict(), verdict, "{question}");
    }
    assert!(
        verdicts
            .lines()
            .filter(|verdict| verdict.starts_with("ok"))
            .count()
            > 250
    );
}
