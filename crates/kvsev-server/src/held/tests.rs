use std::cell::Cell;
use std::pin::pin;
use std::task::Waker;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::buffer::PIECE;
use super::*;

#[test]
fn an_altered_item_fails_alone_and_is_not_laundered() {
    let mut held = Held::from_iter([1, 2, 3]);
    held.bind();
    held.items[1] = 9;
    held.amend(1, |item| *item += 1);
    held.amend(2, |item| *item += 1);
    held.bind();
    let mut front = held.split_front(2);
    let taken = [front.pop(), front.pop(), held.pop(), held.pop()];
    assert_eq!(taken, [Ok(1), Err(Altered), Ok(4), Err(Altered)]);
}

#[test]
fn an_item_with_its_own_digest_fits_no_other_place() {
    let (mut held, mut other) = (Held::from_iter([1, 2]), Held::from_iter([5]));
    held.bind();
    other.bind();
    let recorded = (held.items[0], held.digests[0]);
    assert_eq!(held.pop(), Ok(1));
    for mut held in [held, other] {
        (held.items[0], held.digests[0]) = recorded;
        assert_eq!(held.pop(), Err(Altered));
    }
}

#[test]
fn a_buffer_gives_its_bytes_back_however_they_come_and_go_and_never_a_changed_one() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..200 {
        let (mut buffer, mut model) = (Buffer::default(), Vec::new());
        let mut step = |buffer: &mut Buffer, model: &mut Vec<u8>| {
            let scale = [2, 100, 2 * PIECE][rng.random_range(0..3)];
            let len = rng.random_range(0..scale).min(model.len());
            assert_eq!(buffer.check(len)?, &model[..len]);
            buffer.advance(len);
            buffer.compact(rng.random_range(0..PIECE));
            let new = vec![rng.random(); rng.random_range(1..scale)];
            buffer.end().extend(&new);
            model.splice(..len, []);
            model.extend(new);
            sum(buffer);
            Ok::<_, Altered>(rng.random_range(0..model.len()))
        };
        let steps = (0..10).map(|_| step(&mut buffer, &mut model).unwrap());
        let at = steps.fold(0, |_, at| at);
        buffer.end()[at] ^= 1;
        let went_on = (0..10).try_for_each(|_| step(&mut buffer, &mut model).map(drop));
        assert_eq!(went_on.and(buffer.into_rest()), Err(Altered));
    }
}

struct Counted<'a>(&'a Cell<u8>, &'a Cell<u8>);

impl Hold for Counted<'_> {
    fn hold(&mut self, sum: &mut Sum) {
        self.0.get().hash(sum);
        self.1.set(self.1.get() + 1);
    }
}

#[test]
fn only_a_wait_costs_a_digest_and_a_change_in_it_is_found() {
    let (state, sums) = (Cell::new(0), Cell::new(0));
    let context = &mut Context::from_waker(Waker::noop());
    let ready = pin!(across(Counted(&state, &sums), std::future::ready(7))).poll(context);
    assert_eq!((ready, sums.get()), (Poll::Ready(Ok(7)), 0));

    let mut waiting = pin!(across(Counted(&state, &sums), std::future::pending::<()>()));
    assert!(waiting.as_mut().poll(context).is_pending());
    assert!(waiting.as_mut().poll(context).is_pending());
    state.set(1);
    assert_eq!(waiting.poll(context), Poll::Ready(Err(Altered)));
    assert_eq!(
        during(Counted(&state, &sums), || state.set(2)),
        Err(Altered)
    );
}
