use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

/// All that `input` means, if it arrives in pieces of the given sizes.
fn parse(input: &[u8], mut piece: impl FnMut() -> usize) -> (Vec<Command>, Vec<Reply>) {
    let config = Config {
        max_item_size: 1024,
        ..Config::default()
    };
    let (mut parser, mut pipeline) = (
        Parser::new(&config, config.retention(false)),
        Pipeline::default(),
    );
    let (mut commands, mut replies) = (Vec::new(), Vec::new());
    let (mut buffer, mut rest) = (Buffer::default(), input);
    loop {
        (parser.parse(&mut buffer, 1_800_000_000, &mut pipeline)).unwrap();
        let was_full = pipeline.is_full();
        commands.extend(std::iter::from_fn(|| pipeline.work.commands.pop().ok()));
        replies.extend(std::iter::from_fn(|| pipeline.replies.pop().ok()));
        pipeline.reset();
        if replies.last() == Some(&Reply::Close) || (rest.is_empty() && !was_full) {
            return (commands, replies);
        }
        crate::held::sum((&mut parser, &mut buffer));
        let arrived = rest.split_off(..piece().min(rest.len()));
        buffer.end().extend(arrived.unwrap());
    }
}

fn assert_framing_is_immaterial(input: &[u8], rng: &mut StdRng) -> usize {
    let whole = parse(input, || usize::MAX);
    let context = input.escape_ascii();
    assert_eq!(parse(input, || 1), whole, "{context}");
    assert_eq!(parse(input, || rng.random_range(1..40)), whole, "{context}");
    let is_answer = |reply: &&Reply| matches!(reply, Reply::Answer { .. });
    assert_eq!(whole.1.iter().filter(is_answer).count(), whole.0.len());
    whole.0.len()
}

#[test]
fn text_means_the_same_however_it_is_cut() {
    let names = "get gets gat set cas append incr delete touch flush_all mg ms md ma me mn stats \
                 verbosity cache_memlimit slabs lru shutdown";
    let names: Vec<_> = names.split(' ').collect();
    let words: Vec<_> = "k 0 1 2 2 -1 2000 noreply v b YQ== T5 N5 C1 MA q O1 \0 \r \u{ff}  detail"
        .split(' ')
        .collect();
    let (mut rng, mut commands) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..2000 {
        let mut input = String::new();
        for _ in 0..6 {
            input += names.choose(&mut rng).unwrap();
            for _ in 0..rng.random_range(0..7) {
                input = input + " " + words.choose(&mut rng).unwrap();
            }
            input += ["\r\n", "\n", "\r\nhi\r\n"].choose(&mut rng).unwrap();
        }
        commands += assert_framing_is_immaterial(input.as_bytes(), &mut rng);
    }
    assert!(commands > 2000, "only {commands} commands were valid");
}

#[test]
fn binary_means_the_same_however_it_is_cut() {
    let (mut rng, mut commands) = (StdRng::seed_from_u64(2), 0);
    for _ in 0..5000 {
        let mut input = Vec::new();
        for _ in 0..3 {
            let extras = *[0, 0, 4, 8, 20].choose(&mut rng).unwrap();
            let key = *[0, 3, 3, 3, 251].choose(&mut rng).unwrap();
            let value = *[0, 0, 0, 5, 1100, -1].choose(&mut rng).unwrap();
            let body = (u32::from(extras) + u32::from(key)).saturating_add_signed(value);
            input.extend([0x80, rng.random_range(0..0x26), 0, key, extras, 0, 0, 0]);
            input.extend(body.to_be_bytes());
            input.extend((0..12 + body).map(|_| rng.random_range(0..2u8)));
        }
        commands += assert_framing_is_immaterial(&input, &mut rng);
    }
    assert!(commands > 200, "only {commands} commands were valid");
}

#[test]
fn no_part_of_a_set_is_a_command() {
    let set = b"set k 0 0 5\r\nhello\r\n";
    for len in 0..set.len() {
        assert_eq!(parse(&set[..len], || 3), (vec![], vec![]));
    }
    assert_eq!(parse(set, || 3).0.len(), 1);
}

#[test]
fn only_a_list_of_keys_may_be_long_and_not_without_end() {
    let closes = |line: String| parse(line.as_bytes(), || 16 << 10).1 == [Reply::Close];
    assert!(!closes("x".repeat(2048)));
    assert!(closes("x".repeat(2049)));
    assert!(!closes(format!("get {}", "k ".repeat(1 << 20))));
    assert!(closes(format!("get {}", "k ".repeat(4 << 20))));
}
